"""Each command runs a few of its cases, and reports those that have no result."""

import numpy as np
import pytest

from benchmarks.__main__ import main as workloads
from benchmarks.alternation import WrongResultError, check
from benchmarks.cliffs.__main__ import main as cliffs
from benchmarks.latency.__main__ import main as latency
from benchmarks.scaling.__main__ import main as scaling
from benchmarks.sweep import __main__ as sweep
from benchmarks.sweep.case import Case
from benchmarks.sweep.cases import all_cases


@pytest.mark.parametrize(
    ("main", "argv", "row"),
    [
        (sweep.main, ["--only", r"^call: -x"], "call: -x (f32, method, small)"),
        (scaling, ["--only", "memory nearest_centroid"], "memory nearest_centroid"),
        (cliffs, ["--only", "best_matches|guarded_log small"], "warns guarded_log small"),
        (latency, ["--only", "symbolic softmax"], "symbolic softmax"),
        (
            workloads,
            ["--workloads", "lstm_cell", "--sizes", "small", "--engines", "fuse", "--rounds", "1"],
            "lstm_cell",
        ),
    ],
)
def test_command_prints_a_row_for_a_chosen_case(main, argv, row, capsys):
    main(argv)
    output = capsys.readouterr().out
    assert f"| {row}" in output
    assert "failed" not in output
    assert "wrong" not in output


def test_sweep_goes_on_after_a_case_that_fails(monkeypatch, capsys):
    cases = [Case("ufunc", code, "f32", "small") for code in ("x.missing", "x + y")]
    monkeypatch.setattr(sweep, "all_cases", lambda: cases)
    sweep.main([])
    output = capsys.readouterr().out
    assert f"- {cases[0].name}: " in output
    assert f"| {cases[1].name}" in output


def test_sweep_cases_have_distinct_names():
    names = [case.name for case in all_cases()]
    assert len(set(names)) == len(names)


def test_update_in_place_is_judged_by_its_arguments():
    def double(x):
        x *= 2

    check(double, double, [np.ones(3, complex)])
    with pytest.raises(WrongResultError):
        check(double, lambda x: None, [np.ones(3, complex)])

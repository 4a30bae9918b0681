"""The harness runs engines in processes of their own, and reports those that are wrong or fail."""

import contextlib
import json

import pytest

from benchmarks import harness, report
from benchmarks.__main__ import main
from benchmarks.accuracy import Reference
from benchmarks.harness import Result
from benchmarks.problem import Problem
from benchmarks.process import Conditions, EngineError, EngineProcess

SOFTMAX = Problem("softmax", "small")


def table_rows(markdown):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in markdown.splitlines() if line.startswith("|")]
    return {name: cells for name, *cells in rows}


def test_command_prints_a_table_and_writes_every_round(tmp_path, capsys):
    path = tmp_path / "results.json"
    main(["--engines", "numpy", "--workloads", "softmax", "--sizes", "small", "--rounds", "2", "--json", str(path)])
    (record,) = json.loads(path.read_text())["results"]
    assert (record["workload"], record["engine"], record["status"]) == ("softmax", "numpy", "ok")
    assert len(record["rounds"]) == 2
    assert record["seconds"] == min(record["rounds"])
    assert table_rows(capsys.readouterr().out).keys() >= {"softmax", "geometric mean"}


def test_wrong_result_is_shown_and_not_timed(monkeypatch):
    monkeypatch.setattr(harness, "Reference", lambda function, args: Reference(lambda x: function(x) * 1.01, args))
    results = harness.run([SOFTMAX], ["numpy"], 1, Conditions())
    assert results[SOFTMAX]["numpy"].rounds == []
    assert table_rows(report.to_markdown(results, {}))["softmax"] == ["wrong"]


def test_engine_goes_on_after_an_error_and_after_a_crash():
    with contextlib.closing(EngineProcess("numpy", Conditions(threads=1))) as process:
        with pytest.raises(EngineError, match="KeyError"):
            process.ask("prepare", Problem("unknown", "small"))
        process.child.kill()
        with pytest.raises(EngineError, match="died"):
            process.ask("prepare", SOFTMAX)
        _, results = process.ask("prepare", SOFTMAX)
    assert Reference(*SOFTMAX.build()).mismatch(results) is None


def test_environment_follows_the_conditions_and_not_the_caller(monkeypatch):
    monkeypatch.setenv("OPENBLAS_CORETYPE", "Haswell")
    monkeypatch.setenv("MALLOC_ARENA_MAX", "7")
    tuned, default = Conditions("tuned", 3).environment("cache"), Conditions("default").environment("cache")
    assert (tuned["MALLOC_ARENA_MAX"], tuned["FUSE_NUM_THREADS"]) == ("1", "3")
    assert tuned["FUSE_CACHE_DIR"].startswith("cache")
    assert not default.keys() & {"MALLOC_ARENA_MAX", "OPENBLAS_CORETYPE"}


def test_ratios_use_the_best_round_of_the_fastest_peer_that_has_a_result():
    def timed(*microseconds):
        return Result(first_call=1.0, rounds=[t * 1e-6 for t in microseconds])

    failed = Result(rounds=[1e-9], status="failed", reason="out of memory")
    results = {
        Problem("a", "small"): {"numpy": timed(16), "fuse": timed(3, 2), "jax": timed(4, 30)},
        Problem("b", "small"): {"numpy": timed(8), "fuse": timed(1), "jax": failed},
        Problem("c", "small"): {"numpy": timed(8), "fuse": failed, "jax": timed(9)},
    }
    markdown = report.to_markdown(results, {})
    rows = table_rows(markdown)
    assert rows["a"] == ["16.0", "2.00", "4.00", "jax", "2.00x", "8.00x"]
    assert rows["b"] == ["8.00", "1.00", "failed", "numpy", "8.00x", "8.00x"]
    assert rows["geometric mean"][-2] == "4.00x (2 of 3)"
    assert rows["worst"][-2] == "2.00x (2 of 3)"
    assert "jax on b, failed: out of memory" in markdown

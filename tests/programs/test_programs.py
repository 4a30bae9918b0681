"""Random whole programs give NumPy's answer. For a long run, add `-s -k seeded --programs N --first-seed S`."""

import pytest
from hypothesis import HealthCheck, given, note, settings
from hypothesis import strategies as st

from tests.programs.comparison import compare, targets
from tests.programs.generator import generate
from tests.programs.long_run import FAILED, run_seeds
from tests.programs.records import generate_records


@settings(max_examples=150, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck))
@given(st.randoms(use_true_random=False).map(generate), st.sampled_from(list(targets())))
def test_any_program_behaves_as_in_numpy(program, target):
    note(str(program))
    assert compare(program, target)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("generator", [generate, generate_records], ids=["general", "records"])
def test_seeded_programs_behave_as_in_numpy(generator, seeds):
    counts = run_seeds(generator, seeds(200))
    assert not counts[FAILED]
    assert counts["matched"] >= counts.total() // 2

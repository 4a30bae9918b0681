"""Runs a program fused and in NumPy, and compares all that a caller could see."""

import functools
import sys
import traceback
import warnings
from unittest import mock

import numpy as np

import fuse
from fuse.ir.target import current_target
from tests.differential import arrays_in, raised, relations, same
from tests.programs.exactness import EXACT
from tests.programs.generator import FILE, run
from tests.programs.inputs import array, unguarded_array
from tests.random_graphs import cramped, runnable_targets

STATED_LIMITS = (
    "the size of an array depends on a boolean mask",
    "the size of bincount's result depends on data",
    "writes to an array that may overlap another",
    "pads a view with gaps",
    "flattens a broadcast array in memory order",
)
"""The only reasons for which a program that NumPy accepts may be refused."""


@functools.cache
def targets():
    roomy = {f"{target.cpu}/{target.vector_bytes}": target for target in runnable_targets()}
    return roomy | {f"cramped {name}": cramped(target) for name, target in roomy.items()}


def _same_order(got, want, at):
    if isinstance(want, np.ndarray) and want.size:
        axes = [axis for axis in range(want.ndim) if want.shape[axis] > 1 and want.strides[axis]]
        got_order, want_order = (sorted(axes, key=lambda axis: -abs(x.strides[axis])) for x in (got, want))
        assert got_order == want_order, f"{at}: memory order {got.strides}, expected {want.strides}"
        assert got.flags.forc or not want.flags.forc, f"{at}: not contiguous"


def _same_arguments(got_args, want_args):
    for k, (got, want) in enumerate(zip(arrays_in(got_args), arrays_in(want_args))):
        same(got.base, want.base, **EXACT._asdict(), at=f"the buffer of argument {k}")


def _warned(f, args):
    """The result, and each warning with the program's line. NumPy itself blames some on its own source."""
    found = set()

    def show(message, category, file, line, *_):
        lines = (number for frame, number in traceback.walk_stack(sys._getframe()) if frame.f_code.co_filename == FILE)
        found.add((line if file == FILE else next(lines, file), category.__name__, str(message)))

    with np.errstate(all="warn", under="ignore"), warnings.catch_warnings(action="always"):
        warnings.simplefilter("error", fuse.CompilerWarning)
        warnings.showwarning = show
        return f(*args), found


def _same_warnings(got, want, program):
    invented = {warning for warning in got - want if warning[0] not in program.unsure_lines}
    lost = {warning for warning in want - got if warning[0] in program.used_lines - program.unsure_lines}
    assert not invented and not lost, f"warnings invented: {invented}, lost: {lost}"


def _compare_call(f, fused, call, program):
    want_args = run(call)["args"]
    want, expected = _warned(f, want_args)
    results = []
    for threads in (1, 2):
        fuse.set_num_threads(threads)
        got_args = run(call, array=unguarded_array if program.is_unusual else array)["args"]
        got, given = _warned(fused, got_args)
        _same_warnings(given, expected, program)
        assert len(got) == len(want)
        for k, tolerance in enumerate(program.tolerances):
            same(got[k], want[k], **tolerance._asdict(), at=f"result {k}")
            _same_order(got[k], want[k], f"result {k}")
        _same_arguments(got_args, want_args)
        assert relations((got_args, got)) == relations((want_args, want)), "aliasing or writeability differs"
        results.append(got)
    same(*results, **EXACT._asdict(), at="one thread against two")


def _compare_error(f, call):
    """Whether the call raises in NumPy, in which case it must do the same when decorated."""
    want_args = run(call)["args"]
    if expected := raised(f, *want_args):
        got_args = run(call, array=array)["args"]
        error = raised(fuse.jit(f), *got_args)
        assert error is expected, f"raised {error}, expected {expected}"
        _same_arguments(got_args, want_args)
    return bool(expected)


def _limit(reason, program):
    limits = [limit for limit in STATED_LIMITS if limit in str(reason)]
    assert limits or program.is_unusual, f"refused for no stated limit: {reason}"
    return limits[0] if limits else "unusual"


def compare(program, target=None, is_split=False):
    """Fails unless the program behaves as in NumPy. Returns "matched", "raised" or the limit that it ran into."""
    f, threads, verdict = run(program.function)["f"], fuse.get_num_threads(), "matched"
    fused = fuse.jit(f, strict=True)
    with (
        mock.patch("fuse.compiler.current_target", lambda: targets()[target] if target else current_target()),
        np.errstate(all="ignore"),
        warnings.catch_warnings(action="ignore"),
    ):
        warnings.simplefilter("error", fuse.CompilerWarning)
        try:
            for call in program.calls:
                if program.raises and _compare_error(f, call):
                    verdict = "raised"
                elif not program.raises:
                    _compare_call(f, fused, call, program)
                    verdict = (
                        verdict
                        if is_split or fused.explain().mode == "replay"
                        else _limit(fused.explain().reason, program)
                    )
        except fuse.FallbackError as refusal:
            verdict = _limit(refusal, program)
        finally:
            fuse.set_num_threads(threads)
    return verdict

"""Small kernels, programs and traces, made without the compiler."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

from fuse.codegen.builder import F64, I64, PTR, Module
from fuse.ir.call import Apply, Argument, Computed, HasType, Held, IsArray, Trace, pack
from fuse.ir.graph import Graph, Line
from fuse.ir.index import Symbol, dense_strides
from fuse.ir.program import Buffer, Launch, Program
from fuse.ir.target import current_target
from fuse.runtime.dispatcher import MISSED, Dispatcher
from fuse.runtime.variant import Variant

LINE = Line("user.py", 1)
N = Symbol("n", 8).expr
X, Y = Argument(0), Argument(1)


def kernel(name, param_count, body):
    """The text of a kernel that runs `body(function, params, tile, scratch)` for each tile."""
    module = Module(current_target())
    function = module.function(name, None, [PTR, I64, I64, PTR])
    words, first, stop, scratch = function.params
    params = [words.at(k, PTR).load(PTR) for k in range(param_count)]

    def step(tile):
        body(function, params, tile, scratch)
        return [tile + 1]

    function.loop([first], lambda tile: tile < stop, step)
    function.ret()
    return str(module)


def scale_text(addend=0.0):
    """`out[i] = x[i] * factor + addend`, for the parameters `x, factor, out`."""

    def body(function, params, tile, scratch):
        x, factor, out = params
        out.at(tile, F64).store(x.at(tile, F64).load(F64) * factor.load(F64) + addend)

    return kernel("scale", 3, body)


def buffer(home, *shape, dtype=F64, **fields):
    return Buffer(home, np.dtype(dtype), shape, dense_strides(shape), home, **fields)


def scale(x, factor, out, work=0):
    return Launch("scale", (x, factor, out), out.shape[0], 0, work)


def packed(*sources):
    return Apply(pack, sources)


def variant(guards=(), result=None, inputs=(), steps=(), outputs=(), modules=(), offsets=None, arena_bytes=0):
    trace = Trace(tuple(guards), tuple(inputs), Graph(()), result or Computed(0))
    kernels = sum(isinstance(step, Launch) for step in steps)
    program = Program(tuple(modules), tuple(steps), tuple(outputs), offsets or {}, arena_bytes, kernels)
    return Variant(trace, program, current_target())


VECTOR_AND_FLOAT = (IsArray(X, F64, (N,), (1,)), HasType(Y, float))
VECTOR, FACTOR = buffer("input", N), buffer("input", slot=1)


def vector_variant(steps, outputs, **fields):
    """A variant for calls with a float64 vector and a float, whose steps may launch `scale`."""
    fields = {"modules": [scale_text()], **fields}
    return variant(VECTOR_AND_FLOAT, inputs=(X, Y), steps=steps, outputs=outputs, **fields)


def scale_variant(addend=0.0, work=0):
    out = buffer("output", N)
    return vector_variant([scale(VECTOR, FACTOR, out, work)], [out], modules=[scale_text(addend)])


class Recorder(Dispatcher):
    """Answers with what happened to the call instead of running a function."""

    def __init__(self, installed=None, positional=2, keywords=()):
        super().__init__(lambda *args, **kwargs: ("plain", args, kwargs))
        if installed:
            self.add_variant(installed, positional, keywords)

    def miss(self, args, kwargs):
        return MISSED

    def abandoned(self, args, kwargs, cause):
        return "abandoned", cause


def run(chosen, *args):
    return Recorder(chosen, len(args))(*args)


def holds(guards, *args):
    return run(variant(guards, Held(True)), *args) is True


def in_new_process(source, **environment):
    """What the source prints, run with this module's names."""
    done = subprocess.run(
        [sys.executable, "-c", f"from tests.runtime.handmade import *\n{source}"],
        env={**os.environ, **environment},
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.strip()


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")

import signal
import sys
import weakref

import numpy as np
import pytest

from fuse.codegen.builder import F64, I64
from fuse.ir.call import Binds, Computed, HasType, Held, IsArray
from fuse.ir.program import Buffer, Call, Check, Launch, Window
from fuse.runtime.dispatcher import MISSED
from tests.runtime.handmade import (
    FACTOR,
    LINE,
    VECTOR,
    N,
    Recorder,
    X,
    Y,
    buffer,
    kernel,
    packed,
    run,
    scale,
    scale_text,
    scale_variant,
    variant,
    vector_variant,
)


def whole(source):
    return Window(source, 0, source.shape, source.strides)


def extern(function, source, result):
    return Call("extern", lambda x: (function(x),), (whole(source),), (result,), LINE)


@pytest.mark.parametrize("length", [0, 1, 5, 1000])
def test_a_kernel_fills_a_new_array(length):
    x = np.arange(float(length))
    np.testing.assert_array_equal(run(scale_variant(), x, 2.5), x * 2.5, strict=True)


@pytest.mark.parametrize("length", [2, 200])
def test_an_output_has_the_strides_of_its_buffer(length):
    out = Buffer("out", np.dtype("f4"), (N, 3, 2), (1, N, 3 * N), "output")
    result = run(variant([Binds(X, *N.atoms)], outputs=[out]), length)
    assert (result.dtype, result.shape) == (np.float32, (length, 3, 2))
    assert result.flags.f_contiguous and not result.flags.c_contiguous


def test_inputs_may_be_numpy_scalars_or_held_arrays():
    table, out = np.arange(3.0), buffer("output", 3)
    guards = [IsArray(Held(table), F64, (3,), (1,)), HasType(X, np.float64)]
    steps = [scale(buffer("input", 3), FACTOR, out)]
    chosen = variant(guards, inputs=(Held(table), X), steps=steps, outputs=[out], modules=[scale_text()])
    table += 1
    assert run(chosen, np.float64(2)).tolist() == [2, 4, 6]


def test_a_constant_is_laid_out_as_its_buffer_says():
    constant, out = buffer("constant", 3, value=np.arange(6.0)[::-2]), buffer("output", 3)
    assert run(vector_variant([scale(constant, FACTOR, out)], [out]), np.zeros(1), 2.0).tolist() == [10, 6, 2]


@pytest.mark.parametrize("length", [4, 100_000, N])
def test_temporaries_are_aligned_and_apart(length):
    def store_address(function, params, tile, scratch):
        params[1].store(params[0].to(I64))

    first, second, out = buffer("temporary", length), buffer("temporary", length), buffer("output", length)
    address, spacing = buffer("output", dtype=I64), (length + 7) // 8 * 64
    steps = [scale(VECTOR, FACTOR, first), scale(first, FACTOR, second), scale(first, FACTOR, out)]
    chosen = vector_variant(
        [*steps, Launch("address", (second, address), 1, 0, 0)],
        [out, address],
        result=packed(Computed(0), Computed(1)),
        modules=[scale_text(), kernel("address", 2, store_address)],
        offsets={first: 0, second: spacing},
        arena_bytes=2 * spacing,
    )
    x = np.arange(7.0 if length == N else float(length))
    result, where = run(chosen, x, 3.0)
    np.testing.assert_array_equal(result, x * 9)
    assert where % 64 == 0


def test_an_extern_gets_read_only_windows_that_it_may_keep():
    kept, middle, result = [], buffer("temporary", N), buffer("result", 2)
    call = Call("keep", lambda x: (kept.append(x), x + 0), (Window(middle, N - 1, (2,), (-2,)),), (None, result), LINE)
    function = Recorder(
        vector_variant([scale(VECTOR, FACTOR, middle), call], [result], offsets={middle: 0}, arena_bytes=8 * N)
    )
    assert [function(np.arange(5.0), factor).tolist() for factor in (1.0, 2.0)] == [[4, 2], [8, 4]]
    assert [window.tolist() for window in kept] == [[4, 2], [8, 4]]
    assert not kept[0].flags.writeable


@pytest.mark.parametrize("function", [np.sort, lambda x: x, lambda x: x.copy()[::-1], lambda x: x.astype(">f8")])
def test_a_result_is_fresh_and_laid_out_for_kernels(function):
    result, out, x = buffer("result", N), buffer("output", N), np.array([3.0, 1, 2])
    steps = [extern(function, VECTOR, result), scale(result, FACTOR, out)]
    got, doubled = run(vector_variant(steps, [result, out], result=packed(Computed(0), Computed(1))), x, 2.0)
    assert (got.tolist(), doubled.tolist()) == (function(x).tolist(), (function(x) * 2).tolist())
    assert got.flags.writeable and not np.shares_memory(got, x)


def test_a_scalar_result_becomes_an_array():
    result = buffer("result")
    got = run(vector_variant([extern(np.sum, VECTOR, result)], [result]), np.ones(3), 0.0)
    assert type(got) is np.ndarray and got == 3


@pytest.mark.parametrize("function", [lambda x: 1 / 0, lambda x: x[:1] + 0, lambda x: x.astype("f4"), lambda x: None])
def test_a_failed_or_wrong_extern_abandons_the_call(function):
    result = buffer("result", N)
    step = extern(function, VECTOR, result)
    assert run(vector_variant([step], [result]), np.ones(3), 0.0) == ("abandoned", step)


def test_an_exit_in_an_extern_propagates():
    result = buffer("result", N)
    with pytest.raises(SystemExit):
        run(vector_variant([extern(sys.exit, VECTOR, result)], [result]), np.ones(3), 0.0)


def test_a_result_is_freed_after_its_last_use():
    made, alive = [], []

    def increment(x):
        alive.append(sum(reference() is not None for reference in made))
        made.append(weakref.ref(y := x + 1))
        return y

    chain = [VECTOR, *(buffer("result", N) for _ in range(400))]
    steps = [extern(increment, source, result) for source, result in zip(chain, chain[1:])]  # noqa: RUF007
    assert run(vector_variant(steps, chain[-1:]), np.zeros(2), 0.0).tolist() == [400, 400]
    assert max(alive) == 1


def test_a_failed_check_stops_before_later_steps():
    check = Check(buffer("input", dtype=bool, slot=2), LINE)
    guards = [IsArray(X, F64, (N,), (1,)), HasType(Y, np.bool_)]
    steps = [check, scale(VECTOR, FACTOR, VECTOR)]
    function = Recorder(variant(guards, X, (X, Held(2.0), Y), steps, modules=[scale_text()]))
    x = np.ones(2)
    assert function(x, np.False_) == ("abandoned", check)
    assert (x.tolist(), function.kernel_calls) == ([1, 1], 0)
    assert function(x, np.True_) is x
    assert (x.tolist(), function.kernel_calls) == ([2, 2], 1)


@pytest.mark.parametrize("shape", [(N, N // 64), (N, N, N, N), (2**40, 2**40)])
def test_an_impossible_output_is_a_memory_error(shape):
    with pytest.raises(MemoryError):
        run(variant([Binds(X, *N.atoms)], outputs=[buffer("output", *shape)]), 2**30)


def test_impossible_scratch_is_a_memory_error():
    with pytest.raises(MemoryError):
        run(vector_variant([Launch("scale", (), 1, 2**60, 0)], [], result=X), np.ones(1), 1.0)


def test_a_signal_is_noticed_between_steps():
    def interrupt(function, params, tile, scratch):
        function.call("raise", None, [function.constant(signal.SIGINT, I64)])

    steps = [scale(VECTOR, FACTOR, VECTOR), Launch("interrupt", (), 1, 0, 0), scale(VECTOR, FACTOR, VECTOR)]
    chosen, x = (
        vector_variant(steps, [], result=X, modules=[scale_text(), kernel("interrupt", 0, interrupt)]),
        np.ones(1),
    )
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            run(chosen, x, 2.0)
    finally:
        signal.signal(signal.SIGINT, before)
    assert x[0] == 2


def test_no_path_leaks_a_reference():
    def picky(x):
        return x[::-1] if x[0] else 1 / 0

    result, out, middle = buffer("result", N), buffer("output", N), buffer("temporary", N)
    steps = [extern(picky, VECTOR, result), scale(result, FACTOR, middle), scale(middle, FACTOR, out)]
    chosen = vector_variant(steps, [out], result=packed(Computed(0), X, Y), offsets={middle: 0}, arena_bytes=8 * N)
    function, factor = Recorder(chosen), float("2.5")
    good, small, bad, other = np.ones(500), np.ones(2), np.zeros(500), np.ones((2, 2))
    watched = [good, small, bad, other, factor, F64, function, chosen, steps[0], MISSED, function._entries]

    def exercise():
        for x in (good, small, bad, other):
            function(x, factor), function(x, factor=factor), function.run_variant(chosen, (x, factor), {})
            for mode in ("ignore", "raise"):
                with np.errstate(all=mode):
                    function(x, factor)

    def census():
        for _ in range(300):
            exercise()
        return [sys.getrefcount(value) for value in watched], sys.getallocatedblocks()

    (counts, blocks), (later_counts, later_blocks) = census(), census()
    assert later_counts == counts and later_blocks < blocks + 100

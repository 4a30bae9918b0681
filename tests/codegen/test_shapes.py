"""The shapes that other compilers store or scalarise are one kernel of whole vectors here."""

import math

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import fuse
from fuse.codegen.lower import lower
from fuse.codegen.machine import compile_assembly
from fuse.codegen.magnitudes import _exact_reciprocal
from fuse.ir import loops
from fuse.ir.loops import instructions
from fuse.ir.target import current_target
from tests.differential import grid, noise, same


def compiled(f, *args, **tolerance):
    """The explanation of a call whose result has been checked, and the instructions of its main loops."""
    g = fuse.jit(f, strict=True)
    same(g(*args), f(*args), **tolerance)
    plan = g.explain()
    mains = [loop for kernel in plan.kernels for loop in kernel.kernel.loops if loop.role == "main"]
    return plan, [step for loop in mains for step in instructions(lower(loop, current_target()).body)]


def accesses(code):
    return [step for step in code if isinstance(step, loops.Read | loops.Write)]


def laplacian(u):
    p = np.pad(u, 1)
    return p[:-2, 1:-1, 1:-1] + p[2:, 1:-1, 1:-1] + p[1:-1, :-2, 1:-1] + p[1:-1, 1:-1, 2:] - 6 * u


WITHOUT_GATHERS = {
    "rgb": (lambda x: x * np.array([1.0, 2, 4]) + x.sum(-1, keepdims=True), [(90, 101, 3)]),
    "tiny matrices": (lambda a, v: (a @ v[..., None])[..., 0], [(5000, 3, 3), (5000, 3)]),
    "cross": (np.cross, [(5000, 3), (5000, 3)]),
    "planes to channels": (lambda a, b: np.stack([a + b, a - b], -1), [(70, 99), (70, 99)]),
    "roll": (lambda x: np.roll(x, 3, 1) - np.roll(x, -1, 0), [(70, 99)]),
    "concatenate": (lambda a, b: np.concatenate([a * 2, b, a], 1) + 1, [(70, 99), (70, 40)]),
    "split": (lambda x: np.multiply(*np.split(x + 1, 2, 1)), [(70, 98)]),
    "constant pad": (laplacian, [(30, 31, 67)]),
    "reflected pad": (lambda x: np.diff(np.pad(x, 5, "reflect"), axis=1), [(70, 99)]),
    "flip": (lambda x: x[::-1, ::-1] + x, [(70, 99)]),
    "strided": (lambda x: x[:, ::2] + x[:, 1::2], [(70, 198)]),
    "tile": (lambda x: np.tile(x, (2, 3)) * 2, [(70, 99)]),
    "repeat": (lambda x: np.repeat(x, 2, 1) * 2, [(70, 99)]),
    "windows": (lambda x: sliding_window_view(x, 5, 1).max(-1), [(70, 99)]),
    "groups": (
        lambda x: (x.reshape(9, 4, -1) - x.reshape(9, 4, -1).max(2, keepdims=True)).reshape(x.shape),
        [(9, 8, 50)],
    ),
    "transposed": (lambda x: (x.T * 2, x.T.sum(0)), [(70, 99)]),
}


@pytest.mark.parametrize("name", WITHOUT_GATHERS)
def test_rearranging_is_index_arithmetic_with_no_test_per_element(name):
    f, shapes = WITHOUT_GATHERS[name]
    plan, code = compiled(f, *(grid(k, shape) for k, shape in enumerate(shapes)), ulp=0)
    assert (len(plan.kernels), plan.temporaries) == (1, [])
    assert all(step.place.offset.lanes == 1 for step in accesses(code))
    assert any(isinstance(step, loops.Read) and step.lanes > 1 for step in code)
    assert not [s for s in code if isinstance(s, loops.Operation) and s.lanes > 1 and s.dtype == np.int64]


def test_mixed_orders_are_tiled_in_two_dimensions_and_turned_in_registers():
    plan, code = compiled(lambda x, y: x + y.T, grid(0, (1024, 2048)), grid(1, (2048, 1024)), ulp=0)
    assert len(plan.kernels[0].kernel.loops[0].axes) == 2
    assert any(isinstance(step, loops.Shuffle) and len(step.args) == 2 for step in code)


def test_row_column_and_whole_reductions_share_one_pass():
    plan, _ = compiled(
        lambda x: (x.sum(0), x.max(1), x.argmin(), (x > 7).any(), x.var(0)), grid(0, (2000, 500)), ulp=256
    )
    assert len(plan.kernels) == 1


def test_matrix_vector_products_share_one_pass():
    plan, _ = compiled(lambda a, v: a.T @ (a @ v), grid(0, (3000, 400)), grid(1, 400), ulp=0)
    assert len(plan.kernels) == 1


@pytest.mark.parametrize("shape", [(3_000_000,), (2, 1_500_000)])
def test_few_long_rows_are_cut_into_many_tiles(shape):
    plan, _ = compiled(lambda x: (x - x.max(-1, keepdims=True), x.argmax(-1)), grid(0, shape), ulp=0)
    for kernel in plan.kernels:
        assert math.prod(axis.tiles for axis in kernel.kernel.loops[0].axes) >= 8
    assert sum(array.nbytes for array in plan.temporaries) < 100_000


def test_stencil_chain_keeps_its_steps_in_halo_scratch():
    def smooth(u):
        for _ in range(4):
            u = np.tanh((u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4)
        return u

    plan, _ = compiled(smooth, noise(0, (1500, 1500)), ulp=16)
    assert (len(plan.kernels), plan.temporaries, plan.kernels[0].ops.count("tanh")) == (1, [], 4)


def test_updating_a_slice_touches_only_the_slice():
    def update(x):
        x[5, 10:20] += x[4, :10]

    plan = fuse.jit(update).explain(grid(0, (2000, 2000)))
    assert [stage.shape for loop in plan.kernels[0].kernel.loops for stage in loop.stages] == [(10,)]


@pytest.mark.parametrize("product", [np.matmul, lambda a, b: np.einsum("ik,jk->ji", a, b), np.inner])
def test_large_lone_product_goes_to_blas_and_a_small_one_does_not(product):
    side = math.isqrt(current_target().blas_thresholds(np.dtype("f8"))[-1][2]) + 1
    plan, _ = compiled(product, grid(0, (side, side)), grid(1, (side, side)), ulp=0)
    assert [fallback.reason for fallback in plan.fallbacks] == ["NumPy runs matmul"]
    plan, _ = compiled(product, grid(0, (100, 100)), grid(1, (100, 100)), ulp=0)
    assert (plan.fallbacks, plan.kernels[0].ops.count("dot")) == ([], 1)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    ("shape", "axis"), [((4_000_037,), 0), ((400_003, 10), 0), ((40_001, 100), 0), ((7, 60_001), 1)]
)
def test_long_sums_are_as_accurate_as_pairwise_ones(shape, axis, dtype):
    for x in (np.full(shape, 0.1, dtype), noise(0, shape, dtype)):
        exact = np.ascontiguousarray(np.moveaxis(x, axis, -1), np.longdouble).sum(-1)
        error = abs(fuse.jit(lambda x: x.sum(axis), strict=True)(x) - exact) / exact
        assert error.max() <= 4 * np.finfo(dtype).eps


@pytest.mark.parametrize("row", [7, 49, 196, 500])
def test_long_sums_over_short_rows_are_as_accurate_as_pairwise_ones(row):
    x = np.full((1_000_000 // row, 3, row), 0.1, "f4")
    exact = x[:, 0].astype(np.longdouble).sum()
    assert abs(fuse.jit(lambda x: x.sum((0, 2)), strict=True)(x) - exact).max() <= 4 * np.finfo("f4").eps * exact


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_variance_does_not_cancel_far_from_zero(axis):
    x = noise(0, (20_001, 100), "f4") + np.float32(1e4)
    x[0] += 50
    want = x.astype("f8").var(axis)
    numpys = abs(x.var(axis) - want).max() if axis == 1 else 0
    assert abs(fuse.jit(lambda x: x.var(axis), strict=True)(x) - want).max() <= max(2 * numpys, 1e-5 * want.max())


def test_equal_loops_share_their_code():
    def chain(steps):
        def f(u):
            for _ in [None] * steps:
                u = np.roll(u, 1, 0) + u / 2
            return u

        return {kernel.llvm for kernel in fuse.jit(f).explain(grid(0, (600, 600))).kernels}

    assert len(chain(200)) <= len(chain(50)) + 2


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_division_of_converted_integers_by_constants_is_exact_without_dividing(dtype):
    """The last divisors have mantissas of all ones, for which a reciprocal is at its worst."""
    x = np.arange(-(2**15), 2**15, dtype="i2")
    below = [float(np.nextafter(np.dtype(dtype).type(top), 0)) for top in (1, 256)]
    divisors = [255.0, 0.229, 3.0, 1e-3, *np.random.default_rng(0).uniform(0.1, 999, 12).tolist(), *below]
    f = eval(f"lambda x: [(x.astype({dtype!r}) * -0.7 - c) / d for d in {divisors} for c in (0.0, 0.485)][::3]")
    g = eval(f"lambda x: [x.astype({dtype!r}) * -0.7 / d for d in {divisors}]")
    for function in (f, g):
        same(fuse.jit(function, strict=True)(x), function(x), ulp=0, signs=True)
    (kernel,) = fuse.jit(g).explain(x).kernels
    assert ("fdiv" in kernel.llvm) != kernel.target.has_fma


def lowered(f, *shapes):
    """The instructions for float32 arrays far larger than the cache, which are never touched."""
    target = current_target()
    args = [np.empty((target.l3_bytes // math.prod(shape), *shape), np.float32) for shape in shapes]
    loops_of = [loop for kernel in fuse.jit(f).explain(*args).kernels for loop in kernel.kernel.loops]
    return [step for loop in loops_of for step in instructions(lower(loop, target).body)]


def is_streamed(code):
    return any(isinstance(step, loops.Write) and step.stream is not None for step in code)


@pytest.mark.parametrize("width", [3, 36, 70, 100, 101, 1001])
def test_rows_of_any_width_are_streamed(width):
    def f(x):
        return x - x.sum(1, keepdims=True), x * 2

    assert is_streamed(lowered(lambda x: f(x)[0], (width,)))
    compiled(f, grid(0, (current_target().l3_bytes // 8 // width + 1, width), "f4"), ulp=0)


def test_results_are_streamed_once_all_the_arrays_would_fill_the_cache():
    x = [np.empty(current_target().l3_bytes // 16, "f4") for _ in range(3)]
    for count in (1, 3):
        (loop,) = fuse.jit(lambda *x: sum(x) * 2).explain(*x[:count]).kernels[0].kernel.loops
        assert is_streamed(instructions(lower(loop, current_target()).body)) == (count == 3)


def test_fold_down_long_rows_prefetches_along_them():
    assert any(isinstance(step, loops.Prefetch) for step in lowered(lambda x: x.max(0), (3000,)))


@pytest.mark.parametrize("row", [(3,), (5,), (33,), (2, 7)])
def test_short_rows_with_the_same_operands_run_as_one(row):
    operands = [grid(k, shape, "f4") for k, shape in enumerate([(5001, *row), row, row[-1:]])]
    plan, code = compiled(lambda x, a, b: (x - a) * b, *operands, ulp=0)
    (loop,) = plan.kernels[0].kernel.loops
    assert sum(bool(buffer.period) for buffer in loop.scratch) == 2
    results = [step for step in code if isinstance(step, loops.Write) and step.place.buffer.home == "output"]
    assert 4 * results[0].value.lanes > current_target().vector_bytes and not isinstance(
        results[0].value, loops.Shuffle
    )


@pytest.mark.parametrize("width", [5, 12, 20, 50])
def test_calls_of_one_function_in_short_rows_are_made_together_with_the_same_bits(width):
    x = noise(0, (1001, width), "f4")
    _, code = compiled(lambda x: np.exp(x - x[:, :1]).max(1), x)
    widest = max(step.lanes for step in code if isinstance(step, loops.Operation) and step.op == "exp")
    assert widest * x.itemsize >= 2 * current_target().vector_bytes
    alone = fuse.jit(lambda x: np.exp(x), strict=True)(x - x[:, :1])
    same(fuse.jit(lambda x: np.exp(x - x[:, :1]).max(1), strict=True)(x), alone.max(1), ulp=0)


@pytest.mark.parametrize("width", [2, 5, 12])
def test_short_scan_is_written_out_in_order(width):
    x = noise(0, (1001, width), "f4") * np.float32([-0.0, *np.logspace(0, 9, width - 1)])
    _, code = compiled(lambda x: x.cumsum(1), x, ulp=0, signs=True)
    assert not [step for step in code if isinstance(step, loops.For) and step.carried]


@pytest.mark.parametrize("dtype", ["i2", "f4", "f8"])
@pytest.mark.parametrize("skipped", [0, 1, 5, 7])
def test_scan_of_symbolic_length_stays_in_its_row(skipped, dtype):
    def f(x):
        return np.cumsum(x[:, skipped:], 1)

    g = fuse.jit(f, strict=True)
    for length in (20, 21, 22, *range(19, skipped, -1)):
        x = grid(length, (40, length), dtype)
        same(g(x), f(x), ulp=0)


def test_scan_that_grows_with_a_loop_stays_in_its_row():
    def f(x, y):
        for i in range(1, 30):
            y[:, :i] += np.cumsum(x[:, :i], 1)
        return y

    x, y = grid(0, (2, 32)), grid(1, (2, 32))
    same(fuse.jit(f, strict=True)(x, y.copy()), f(x, y), ulp=0)


@pytest.mark.parametrize(
    "f", [lambda x: np.concatenate([x, x * 2], 1), lambda x: np.stack([x[:, 0] + k for k in range(12)], 1)]
)
def test_short_pieces_of_rows_are_not_stored_under_slow_masks(f):
    _, code = compiled(f, grid(0, (4096, 3), "f4"), ulp=0)
    masks = [step.place.mask for step in code if isinstance(step, loops.Write)]
    assert current_target().has_fast_masks or not any(isinstance(mask, loops.Literal) for mask in masks)


@pytest.mark.parametrize("dtype", ["u1", "?"])
@pytest.mark.parametrize("f", [lambda x: x.sum(1), lambda x: x.T.copy(), lambda x: x.max(0)])
@pytest.mark.parametrize("width", [10, 1024])
def test_bytes_are_shuffled_whole_and_without_sse4a(width, f, dtype):
    plan, _ = compiled(f, np.random.default_rng(0).integers(0, 2, (1024, width)).astype(dtype), ulp=0)
    text = compile_assembly(plan.kernels[0].llvm, current_target())
    assert "extrq\t" not in text.replace("vpextrq", "") and "insertq" not in text
    assert width == 10 or text.count("pinsrb") < 16


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("extreme", [np.max, np.min])
@pytest.mark.parametrize("axis", [0, 1])
def test_extreme_finds_a_nan_in_any_place(axis, extreme, dtype):
    x = noise(0, (150, 150), dtype)
    x[np.arange(149), np.arange(149)] = np.nan
    compiled(lambda x: extreme(x, axis), x, ulp=0)


@pytest.mark.parametrize("sides", [(128, 128, 128), (203, 77, 190), (50, 45, 3001), (31, 300, 200)])
@pytest.mark.parametrize("orders", ["CC", "CF", "FC", "FF"])
def test_lone_product_is_shared_among_the_cores_in_any_layout(orders, sides):
    (m, n, k), target = sides, current_target()
    a, b = (np.asarray(grid(0, shape, "f4"), order=order) for shape, order in zip([(m, k), (k, n)], orders))
    plan, code = compiled(lambda a, b: a @ b, a, b, ulp=0)
    assert math.prod(axis.tiles for axis in plan.kernels[0].kernel.loops[0].axes) >= 2
    carried = [sum(4 * value.lanes for value in step.carried) for step in code if isinstance(step, loops.For)]
    assert 8 <= max(carried) / target.vector_bytes < target.registers


def test_short_rows_of_a_large_array_are_prefetched():
    code = lowered(lambda x: x.max(axis=(2, 4)), (13, 2, 13, 2, 3))
    assert any(isinstance(step, loops.Prefetch) for step in code)


def test_every_pass_over_a_large_array_prefetches_a_share_of_it():
    def normalise(x):
        d = x - x.mean(1, keepdims=True)
        return d * (d * d).sum(1, keepdims=True)

    bodies = [step.body for step in lowered(normalise, (1024,)) if isinstance(step, loops.For)]
    assert sum(any(isinstance(step, loops.Prefetch) for step in body) for body in bodies) >= 3


@pytest.mark.parametrize("width", [2, 3, 4, 10])
def test_steps_over_short_rows_share_one_loop_and_no_scratch(width):
    plan, code = compiled(lambda x: x / np.sqrt((x * x).sum(1))[:, None], noise(0, (5000, width), "f4"))
    assert {step.place.buffer.home for step in accesses(code)} == {"input", "output"}
    assert len(plan.kernels[0].kernel.loops[0].nests) > 1


@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("batch", [(), (5,)])
def test_packed_operand_is_copied_anew_for_each_call_and_batch(batch, threads):
    g, default = fuse.jit(lambda a, b: a @ b.mT, strict=True), fuse.get_num_threads()
    fuse.set_num_threads(threads)
    try:
        for seed in range(20):
            a, b = grid(seed, (*batch, 1000, 40)), grid(seed + 50, (*batch, 50, 40))
            same(g(a, b), a @ b.mT, ulp=0)
    finally:
        fuse.set_num_threads(default)
    (loop,) = g.explain().kernels[0].kernel.loops
    assert loops.KEPT in lower(loop, current_target()).scratch and not g.explain().temporaries


def test_matrix_is_read_once_for_a_product_with_it_and_one_with_its_transpose():
    plan, _ = compiled(lambda m, v: m.T @ (m @ v) / 4 + v, grid(0, (700, 600)), grid(1, 600), ulp=0)
    assert len(plan.kernels) == 1


def test_two_part_reciprocal_is_offered_only_where_every_quotient_is_right():
    """With float16's eleven digits, all pairs of mantissas can be tried, and float64 holds each step exactly."""
    x, offered = np.arange(1024.0, 2048), 0

    def rounded(values):
        mantissas, exponents = np.frexp(values)
        return np.ldexp(np.rint(mantissas * 2048), exponents - 11)

    for divisor in range(1025, 2048):
        if parts := _exact_reciprocal(divisor / 1024, np.dtype("f2")):
            offered += 1
            assert (rounded(x * parts[0] + rounded(x * parts[1])) == rounded(x / (divisor / 1024))).all()
    assert 900 < offered < 1023


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("along_rows", [False, True])
def test_division_by_a_repeated_divisor_is_exact_with_its_reciprocal(dtype, along_rows):
    """Each quotient is next to a tie, or an operand is extreme. All ones is the worst mantissa for a reciprocal."""
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    edges = np.array([0, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 2.0**-31, 2.0**29, 1], dtype)
    ones = [np.nextafter(np.array(2.0**k, dtype), np.array(0, dtype)) for k in (0, 9)]
    b = np.concatenate([edges, -edges, ones, rng.normal(0, 9, 492)]).astype(dtype)[:, None]
    quotients = rng.uniform(1, 2, (512, 2048)).astype(dtype)
    with np.errstate(all="ignore"):
        a = ((quotients.astype(np.longdouble) + info.eps / 2) * b).astype(dtype)
        a[:20] = quotients[:20]
        a[:, 1024:1536] *= np.exp2(rng.integers(info.minexp - 60, info.maxexp, (512, 512))).astype(dtype)
        a[:, 1536::29] = np.concatenate([edges, -edges])
        a, b = (a.T.copy(), b.T.copy()) if along_rows else (a, b)
        g = fuse.jit(lambda a, b: a / b, strict=True)
        same(g(a, b), a / b, ulp=0, signs=True)
    (kernel,) = g.explain().kernels
    assert kernel.ops == ["divide"] and ("quotient" in kernel.loops) == (kernel.target.vector_bytes == 32)


@pytest.mark.parametrize("width", [8, 16])
def test_gram_matrix_of_few_columns_keeps_its_sums_in_registers(width):
    _, code = compiled(lambda a: a.T @ a, grid(0, (20_000, width)), ulp=0)
    target = current_target()
    carried = [sum(8 * value.lanes for value in step.carried) for step in code if isinstance(step, loops.For)]
    assert 0 < max(carried) <= target.registers * target.vector_bytes


def test_cuts_in_no_known_order_do_not_multiply_the_code():
    def size(count):
        fused = fuse.jit(lambda x: sum(np.roll(x, k * k) for k in range(10, 10 + count)), strict=True)
        for x in (grid(0, 50), grid(1, 60)):
            same(fused(x), fused.__wrapped__(x))
        return sum(kernel.llvm.count("\n") for kernel in fused.explain().kernels)

    assert size(12) < 8 * size(2)

"""The smallest program for each difference from NumPy that random programs have found."""

import itertools

import numpy as np
import pytest

import fuse
from tests.differential import in_children, raised, same
from tests.programs.comparison import compare, targets
from tests.programs.exactness import EXACT
from tests.programs.generator import Program

on_each_target = pytest.mark.parametrize("target", targets())
HOST = next(iter(targets()))


def assert_matches(statement, arguments, target=HOST):
    """Compares a function that runs the statement and returns `v`; in a child, since a stray access is fatal."""
    function = f"def f(a, b=None):\n    v = None\n    {statement}\n    return [v]"
    program = Program(function, [f"args = [{arguments}]"], [EXACT], raises=False)

    def check():
        assert compare(program, target) == "matched"

    in_children(check)


@on_each_target
@pytest.mark.parametrize(("narrow", "wide"), [("i2", "i4"), ("i1", "i4"), ("i4", "i8"), ("i1", "i2")])
def test_narrowing_store_of_one_last_element_spares_its_neighbour(narrow, wide, target):
    arguments = f"array(0, (66,), {narrow!r}, 'noise'), array(1, (65,), {wide!r})"
    assert_matches("a[:-1] = b + 1", arguments, target)


@on_each_target
@pytest.mark.parametrize("row", [1028, 1032, 1040])
def test_streamed_store_of_narrow_results_is_aligned(row, target):
    arguments = f"array(0, (9, {row}), 'f4'), array(1, (9, 1), 'f4')"
    assert_matches("v = a > b", arguments, target)


@on_each_target
def test_last_complex_element_is_read_without_what_follows_it(target):
    assert_matches("v = a.max(0)", "array(0, (64, 129), 'c16')", target)


@pytest.mark.parametrize("dtype", ["?", "i2", "u8"])
@pytest.mark.parametrize("fold", ["fmax", "fmin"])
def test_fmax_and_fmin_fold_types_that_have_no_nan(fold, dtype):
    assert_matches(f"v = np.{fold}.reduce(a, -1)", f"array(0, (40, 3), {dtype!r})")


@pytest.mark.skipif(bool(raised(np.where, True, np.uint16(0), -2)), reason="this NumPy raises instead")
def test_where_wraps_a_python_int_that_does_not_fit():
    assert_matches("v = np.where(a > 2, a, -2)", "array(0, (9,), 'u2')")


def test_isclose_takes_its_memory_order_from_the_converted_operand():
    assert_matches("v = np.isclose(a, a)", "array(0, (16, 5), 'i4', 'grid', 'broadcast')")


def test_window_slides_over_an_array_that_is_empty_along_another_axis():
    assert_matches("v = np.lib.stride_tricks.sliding_window_view(a, 2, 0)", "array(0, (7, 0), 'f8')")


def test_taking_nothing_from_an_empty_array_compiles():
    assert_matches("v = a.take(b, mode='clip')", "array(0, (0,), 'f8'), array(1, (0,), 'i8')")


def test_tiling_an_empty_read_only_array_gives_a_read_only_view():
    assert_matches("v = np.tile(a, (2, 1))", "array(0, (3, 0), 'f8', 'grid', 'broadcast')")


def test_nansum_takes_its_memory_order_from_a_copy():
    assert_matches("v = np.nansum(np.broadcast_to(a, (3, 4, 5)), 1, keepdims=True)", "array(0, (4, 5), 'f8')")


def test_negative_numpy_scalar_wraps_into_an_unsigned_array():
    assert_matches("a[...] = np.int8(-3)", "array(0, (9,), 'u2')")


def test_clipping_to_nan_gives_nan():
    assert_matches("v = a.clip(0, a.sum() * np.nan)", "array(0, (9,), 'f8')")


def test_indices_that_pick_nothing_are_not_checked():
    assert_matches("v = a[b[:0, None], b + 99]", "array(0, (3, 3), 'f8'), array(1, (4,), 'i8')")


def test_taking_along_a_later_axis_of_an_empty_array_checks_no_index():
    assert_matches("v = np.take(a, b + 99, -1)", "array(0, (17, 0, 1), 'f8'), array(1, (4,), 'i8')")


def test_empty_part_has_a_say_in_the_order_of_a_join():
    assert_matches("v = np.concatenate([a[1:], a])", "array(0, (1, 1, 8, 8), 'i1', 'grid', 'fortran')")


def test_fold_of_an_empty_array_follows_its_strides():
    assert_matches("v = a.sum(1)", "array(300, (3, 0, 2), 'i1', 'noise', 'permuted')")


def test_copyto_wraps_a_numpy_scalar():
    assert_matches("np.copyto(a, np.int64(300))", "array(0, (9,), 'i1')")


def test_comparison_in_longlong_does_not_change_the_type_of_a_sum():
    assert_matches("c = a == b; v = b.sum()", "array(0, (7,), 'u8'), array(1, (7,), 'i2')")


def test_norm_takes_its_memory_order_from_the_converted_operand():
    assert_matches("v = np.linalg.norm(a, axis=0)", "array(134, (2, 2, 17, 2), '?', 'noise', 'broadcast')")


def test_select_treats_a_python_int_that_does_not_fit_as_numpy_does():
    assert_matches("v = np.select([a < 0, a > 1], [a, 300])", "array(0, (9,), 'i1')")


def test_output_streams_beside_a_temporary_that_is_too_small_to():
    function = """def f(a):
    p, q = a, a[::-1]
    for i in range(18):
        p, q = q, p - q
    return [p, np.abs(a)]"""
    calls = [f"args = [array(0, {shape}, 'f4')]" for shape in [(40, 9), (39, 10), (41, 22), (41, 43)]]

    def check():
        assert compare(Program(function, calls, [EXACT] * 2, raises=False), f"cramped {HOST}") == "matched"

    in_children(check)


def test_nan_to_num_lays_out_a_broadcast_complex_array_as_a_copy_of_it():
    assert_matches("v = np.nan_to_num(np.broadcast_to(a, (3, 4, 5)))", "array(0, (4, 5), 'c16')")


def test_negative_power_of_no_integers_is_no_error():
    assert_matches("v = a ** -2", "array(0, (3, 0), 'i4')")


def test_method_that_numpy_runs_may_be_a_scalars():
    assert_matches("v = a[0].clip(0, a[1])", "array(0, (2,), 'c16')")


def test_repeated_indices_are_stored_in_the_order_that_numpy_visits_them():
    layouts = [np.copy, np.asfortranarray, lambda a: a[::-1].copy()[::-1], lambda a: np.asfortranarray(a)[..., ::-1]]
    rng = np.random.default_rng(0)

    def f(x, y, z, i, j, v):
        x[i] = v
        y[i, j] = v
        z[i] = v[..., None]

    g = fuse.jit(f, strict=True)
    for shape, index_layout, value_layout in itertools.product([(12,), (3, 4)], layouts, layouts):
        i, j = (index_layout(rng.integers(0, 2, shape)) for _ in range(2))
        v = value_layout(rng.random(shape))
        got, want = ([np.zeros(2), np.zeros((2, 2)), np.zeros((2, 1))] for _ in range(2))
        g(*got, i, j, v), f(*want, i, j, v)
        same(got, want, ulp=0)


@on_each_target
def test_sum_leaves_out_the_lanes_past_a_short_row(target):
    assert_matches(
        "b[...] = a / a; v = b.sum(axis=(0, 1, 3))",
        "array(0, (3, 2, 2, 2), 'i2', 'noise', 'fortran'), np.ones((2, 2, 2, 3)).T",
        target,
    )

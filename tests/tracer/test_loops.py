"""A loop is traced once for all its trips where that is right, and trip by trip where it is not."""

import math
import types

import numpy as np
import pytest

import fuse
from tests.differential import check, grid, noise


def heat(u, n):
    for _ in range(n):
        u[1:-1, 1:-1] += 0.1 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1])


def functional_steps(u, n):
    first = u
    for _ in range(n):
        new = (np.roll(u, 1, 0) + u) / 2 + first / 8
        u = new
    return u, first, new


def staggered_wave(u, n):
    v, t, dt = np.zeros((len(u) - 1, u.shape[1])), 0.0, 0.01
    for k in range(n):
        v += dt * (u[1:] - u[:-1])
        u[1:-1] += dt * (v[1:] - v[:-1])
        u[0] = t * t + k * dt + float(k) / 3 + math.sqrt(k)
        t += dt
    return v, t


def leapfrog(u, n):
    previous, current = u.copy(), u * 0.5
    for _ in range(n):
        previous, current = current, 1.5 * current - previous
    return previous, current


def swapped_buffers(u, n):
    a, b = u, np.zeros_like(u)
    for _ in range(n):
        b[1:-1] = (a[:-2] + a[2:]) / 2
        a, b = b, a
    return a, b


def three_buffers(u, n):
    a, b, c = u, u * 2, np.zeros_like(u)
    for _ in range(n):
        c[:] = b - a / 2
        a, b, c = b, c, a
    return b


def column_recurrence(a, n):
    for k in range(1, a.shape[1]):
        a[:, k] += 0.5 * a[:, k - 1]
    return k


def backwards_by_twos(a, n):
    for k in range(len(a) - 3, 0, -2):
        a[k] = a[k + 2] - a[k - 1] * k


def relaxation(d, n):
    for k in range(len(d)):
        d[:] = np.minimum(d, d[:, k, None] + d[k])


def triangular_sweep(a, n):
    a += 100 * np.eye(len(a))
    for k in range(len(a)):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])


def gauss_seidel(u, n):
    for _ in range(2):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1]) / 4


def forward_substitution(a, n):
    x = np.zeros(len(a))
    for i in range(len(a)):
        total = a[i, 0]
        for j in range(i):
            total = total - a[i, j] * x[j] / 64
        x[i] = total
    return x


def running_total(a, n):
    total, history = 0, np.zeros(n)
    for k in range(n):
        total += a.max() * k
        history[k] = total
    return total, history


def special_first_and_last_trips(a, n):
    for k in range(n):
        if k == 0:
            a[0] = 0
        a *= 1.01 if k < n - 1 else 3
        if k % 2:
            a += 1


def state_in_containers(a, n):
    state = {"x": a * 1, "parts": [a[0] * 2, 3]}

    def advance():
        state["x"] = state["x"] / 2 + state["parts"][0]

    for _ in range(n):
        advance()
    return state


def with_externs_and_checks(a, n):
    order = np.argsort(a[0])
    for _ in range(n):
        a[:] = np.sort(a[order], axis=1) * 0.99


def last_trips_values(a, n):
    for _ in range(n):
        change = a[1:] - a[:-1]
        largest = abs(change).max()
        a[1:] -= change / 2
    return largest, change


def values_before_the_last_trip(a, n):
    x, t = a * 2, 0.0
    for k in range(n):
        previous, earlier = x, t
        if k < n - 1:
            rows = x[1:]
        x, t = x + 1, t + 0.5
    return previous, earlier, rows + 0


def steps_from_a_copy(u, n):
    dt = 1 / n
    for k in range(n):
        old, t = u.copy(), k * dt
        u[1:-1] = old[1:-1] + dt * (old[2:] - old[:-2]) + t


def loops_over_constants(a, n):
    x = np.zeros(3)
    for k in range(n):
        x += k
    return a * float(x[0]), np.sort(x)


def extern_on_a_growing_slice(a, n):
    for k in range(2, n):
        a[k] = np.median(a[:k], axis=0)


def counter_meets_a_changing_int_and_a_table(a, n):
    for k in range(20):
        a[k] += k * n + a[(np.arange(20) * 7 % 5)[k]]


def comprehends_on_each_trip(a, n):
    state = types.SimpleNamespace(rows=[a[0] * 1, a[1] * 1])
    for k in range(n):
        state.rows = [row / 2 + k for row in state.rows]
    return state


def back_substitution(a, n):
    for k in reversed(range(n)):
        a[k] -= a[k + 1] / 2


def snapshots(u, n):
    frames, saved, left = np.zeros((n // 5 + 1, *u.shape)), 0, n
    for k in range(n):
        u += 1
        if k % 5 == 0:
            frames[saved] = u * left + k // 5
            saved += 1
        left -= 2
    return frames, saved, left


ROLLED = [
    *(values_before_the_last_trip, steps_from_a_copy, loops_over_constants, extern_on_a_growing_slice),
    *(counter_meets_a_changing_int_and_a_table, back_substitution, snapshots, comprehends_on_each_trip),
    *(heat, functional_steps, staggered_wave, leapfrog, swapped_buffers, three_buffers, column_recurrence),
    *(backwards_by_twos, relaxation, triangular_sweep, gauss_seidel, forward_substitution, running_total),
    *(special_first_and_last_trips, state_in_containers, with_externs_and_checks, last_trips_values),
]


@pytest.mark.parametrize("f", ROLLED)
def test_code_does_not_grow_with_the_trips(jit, f):
    check(jit, f, lambda i: (noise(i, 2 * [[41, 44, 53][i]]), [30, 35, 48][i]), ulp=0)
    sizes = {len(fuse.jit(f).explain(noise(0, (n, n)), n).format_graph().splitlines()) for n in (60, 600)}
    assert len(sizes) == 1


def test_changing_trip_count_and_shape_share_one_trace(jit):
    f = jit(heat)
    for n in range(20, 60, 3):
        f(noise(0, (n, n + 1)), n)
    assert f.stats().traces == 2


def test_cycle_whose_length_changes_is_still_traced_once(jit):
    def f(a, every):
        for k in range(6000):
            a += 1 if k % every else 2

    check(jit, f, lambda i: (grid(i), 3 + i))


def counts_in_python(a):
    count = 0
    for _ in range(20):
        count += 2
        a += count
    return count


def appends(a):
    seen = []
    for k in range(20):
        a *= 1.5
        seen.append(a[k] + 1)
    return seen


def indexes_a_list(a):
    weights = list(range(100, 120))
    for k in range(20):
        a[k] *= weights[k]


def advances_an_iterator(a):
    factors = iter([1.5] * 3 + [2.0] * 30)
    for _ in range(20):
        a *= next(factors)


def branches_in_the_middle(a):
    for k in range(20):
        a += 1
        if k == 11:
            a *= 2


def breaks_at_once(a):
    for _ in range(20):
        for _ in range(20):
            a += 1
            break
    for _ in range(20):
        a *= 2
        return a + 1


def keeps_an_early_value(a):
    x = a * 2
    for k in range(20):
        if k == 1:
            kept = x
        x[0] += 1
        x = x + 1
    return x, kept


def changes_an_array_and_drops_it(a):
    x = original = a * 2
    for _ in range(20):
        x[0] += 1
        x = x * 1.5
    return x, original


def writes_through_a_hidden_name(a):
    x = np.zeros(3)
    fill = x.fill
    for k in range(20):
        a[:3] += x
        fill(k)
    return x


def branches_on_a_running_float(a):
    t = 0.0
    for _ in range(20):
        t += 0.25
        a += t
    return a * 2 if t > 3 else a


def grows(a):
    x = a[:1]
    for k in range(20):
        x = np.concatenate([x, a[k : k + 1]])
    return x


def uses_an_outer_selection(a):
    positive = a[a > 0]
    for _ in range(20):
        a += positive.sum()


def comprehends(a):
    return [a[k] * j for j in range(2) for k in range(20)], sum(a[k] for k in range(20))


def rebinds_a_cell(a):
    scale = 1

    def double():
        nonlocal scale
        scale *= 2

    for _ in range(20):
        double()
        a += scale


def raises_the_counter_to_a_power(a):
    for k in range(20):
        a += 2**k % 7 + (k << 1)


def changes_a_list_and_drops_it(a):
    state = first = [a * 2]
    for _ in range(20):
        state[0] = state[0] + 1
        state = [state[0]]
    return first, state


class Tally:
    def step(self):
        self.count += 1


class Run(Tally):
    def __init__(self):
        self.count = 0
        for _ in range(20):
            super().step()


def reaches_itself_through_super(a):
    return a + Run().count


def counts_beyond_64_bits(a):
    for k in range(2**70, 2**70 + 20):
        a[0] += k
    for k in range(-10, 10):
        a[k + 11] = k * 2**39 * 2**39


def swaps_two_views_of_one_array(a):
    first, second = a, a[:]
    for _ in range(20):
        first, second = second, first
    return first


def comprehends_with_conditions(a):
    chosen = [a[0] if j else a[1] for j in range(2) for k in range(20) if k >= 0 for _ in range(1)]
    return chosen, {j: a[0] * j for j in range(1) for k in range(20) if k < 99}


def hides_a_variable_in_a_comprehension(a):
    j = 1
    for _ in range(20):
        a[:2] += [2 * j for j in (1, 2)]
        j *= 2
    return j


def counts_and_starts_again(a):
    count = 0
    for _ in range(30):
        count = count + 1 if count < 7 else 0
        a += count


def cycles_through_a_list(a):
    parts = [a * 2, a * 3, a * 4]
    for k in range(1, 30):
        parts[k % 3] += parts[(k + 1) % 3] if k % 4 else 1
    return parts


@pytest.mark.parametrize(
    "f",
    [
        *(counts_in_python, appends, indexes_a_list, advances_an_iterator, branches_in_the_middle, breaks_at_once),
        *(keeps_an_early_value, changes_an_array_and_drops_it, writes_through_a_hidden_name, grows, comprehends),
        *(branches_on_a_running_float, uses_an_outer_selection, rebinds_a_cell, raises_the_counter_to_a_power),
        *(changes_a_list_and_drops_it, reaches_itself_through_super, counts_beyond_64_bits, cycles_through_a_list),
        *(swaps_two_views_of_one_array, comprehends_with_conditions, hides_a_variable_in_a_comprehension),
        counts_and_starts_again,
    ],
)
def test_trips_that_differ_are_told_apart(jit, f):
    check(jit, f, lambda i: (grid(i),), calls=1)


def test_index_that_leaves_the_array_on_a_late_trip_raises_after_the_earlier_stores(lenient_jit):
    def f(a, n):
        for k in range(n):
            a[k] += 1

    check(lenient_jit, f, lambda i: (grid(i), [30, 37, 38, 90][i]), calls=4, raises={2: IndexError, 3: IndexError})


def test_check_that_fails_on_a_late_trip_raises_after_the_earlier_stores(lenient_jit):
    def f(a, k):
        for _ in range(30):
            a[k] += 1
            k += 1

    check(lenient_jit, f, lambda i: (grid(i), np.array([0, [3, 20][i]])), calls=2, raises={1: IndexError})


def test_endless_scalar_loop_that_cannot_be_rolled_is_not_unrolled_either():
    def f(a):
        k = 0
        while k < 3_000_000:
            a[k % 37] += 1
            k += 1

    assert "too many to unroll" in fuse.jit(f).explain(grid(0)).reason

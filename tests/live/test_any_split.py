"""A function does the same wherever it is split, whatever syntax it uses."""

import contextlib
import dataclasses
import random

import numpy as np
import pytest

import fuse
from tests.differential import grid, same
from tests.live.splitting import split_at_random
from tests.programs.comparison import compare
from tests.programs.generator import generate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
SCALE = 3


def loops(x, n, log):
    total = 0
    for i, row in enumerate(x):
        if i == n:
            break
        for j in range(i):
            if j % 2:
                continue
            total += row[j] * SCALE
        else:
            log.append((i, total))
    else:
        total = -total
    while (n := n - 1) > 0 and total != 7:
        x = x + n if n % 2 else x * 2
    return total, x


def handlers(x, n, log):
    y = x + 1
    try:
        y = y * 2
        z = y[n * 2] - 1
        y = y / 2
    except IndexError as error:
        log.append(type(error).__name__)
        z = y.sum(0)
    else:
        z = z + y[0]
    finally:
        log.append(y - 1)
    with contextlib.suppress(ZeroDivisionError), np.errstate(all="ignore"):
        z = z * 2
        z = z + 4 // (n - 1)
    return z + 1


def closures(x, n, log):
    scale = x.max()

    def shift(v, by=n, *, again=False):
        nonlocal scale
        scale = scale + 1
        log.append(by)
        return v * scale + by if not again else shift(v)

    rows = [shift(row) for row in x if row[0] > -5]
    table = {k: shift(x[k], k) for k in range(n % 3)}
    log.extend(sorted({int(v) for v in x[0]}))
    return rows, table, sum(row.sum() for row in rows), shift(x, again=True), scale


def calls(x, n, log):
    options, (first, *middle, last) = {"axis": n % 2}, x
    parts = [*middle[:2], last * 2, first]
    text = f"{n:03d} {x.sum():.1f} {parts[0].shape!r}"
    log.append(text.upper().split(" ", maxsplit=1))
    stacked = np.stack((*parts, first), **options, **{"dtype": "f4"})
    a = b = stacked.clip(min(n, 2), max=x.max() + 9)
    a, b = b + 1, a
    return a.sum(*[0]), b, 0 < n <= 2 or -x, not n, None if n is None else x[n:, ::-1]


def unbound(x, n, log):
    if n > 1:
        y = x * 2
    for k in range(n):
        z = x + k
    w = x - 1
    del w
    try:
        return y + z
    except UnboundLocalError:
        return x * 3


def patterns(x, n, log):
    global SCALE
    import math

    SCALE = 3
    match {"n": n, "shape": x.shape}:
        case {"n": 0}:
            x = x * math.pi
        case {"shape": (rows, _), **rest} if rows > n:
            x = x + rest["n"]
    assert x.ndim == 2, "a matrix"
    x[0], x[1:3] = x[1] * 2, 0
    return x


@dataclasses.dataclass
class Base:
    gain: float

    def apply(self, x, log):
        log.append(self.gain)
        self.gain *= 2
        return x * self.gain + 1


class Derived(Base):
    def apply(self, x, log):
        y = super().apply(x - 1, log) * 2
        return [super(Derived, self).apply(row + y[0], log) for row in y[:2]], super().apply(y, log)


def objects(x, n, log):
    model = Derived(n + 0.5)
    log.append(model)
    return model.apply(x + 2, log), Base(2.0).apply(x, [])


def recursion(x, n, log):
    log.append(n)
    return x + 1 if n <= 0 else recursion(x * 2, n - 1, log) - recursion(x - 1, n - 2, log)


def comprehensions(x, n, log):
    k = x * 2
    rows = [[log.append(k) or k * 2 + j for k in k] for j, k in enumerate(x[:2, :3])]
    try:
        k = [log.append(k) or x[0] * (2 // (k - n)) for k in range(3)]
    except ZeroDivisionError:
        log.append(k + 1)
    return rows, k, {j: (last := x[j] + k) for j in range(2) for k in (1, n)}, last


def stepper(x, log):
    try:
        for k in range(9):
            try:
                sent = yield (x := x * 0.5 + k)
                x = x if sent is None else x - sent
            except KeyError:
                yield x - 1
            if k == 4:
                return x * 3
    finally:
        log.append(x + 1)


def generators(x, n, log):
    def delegating():
        log.append((yield from stepper(x, log)))

    steps = stepper(x + n, log)
    log += [next(steps), steps.send(x * 2), steps.throw(KeyError()), next(steps), steps.__name__]
    steps.close()
    return list(delegating()), sum(log.append(n) or v * n + 1 for v in stepper(x, log)), next(stepper(x, log))


STATEMENTS = [loops, handlers, closures, calls, unbound, patterns, objects, recursion, comprehensions, generators]


@pytest.mark.parametrize("share", [0, 0.05, 0.25])
@pytest.mark.parametrize("f", STATEMENTS)
def test_every_kind_of_statement_survives_any_split(f, share, seeds):
    for seed in seeds(1):
        with split_at_random(seed, share):
            g = fuse.jit(f, strict=True)
            for n in (2, 0, 3, 1, 2):
                want_args, got_args = (grid(n, (5, 6)), n, []), (grid(n, (5, 6)), n, [])
                same((g(*got_args), got_args), (f(*want_args), want_args), ulp=0)
            assert g.stats().kernel_calls or share > 0.1


def test_random_programs_survive_any_split(seeds):
    for seed in seeds(40):
        program = generate(random.Random(seed))
        with split_at_random(seed, 0.03):
            assert compare(program, is_split=True), program

"""Programs over many short rows, such as points and pixels, which the general generator seldom makes long enough."""

from tests.programs.exactness import EITHER_ZERO
from tests.programs.generator import Program
from tests.programs.inputs import DTYPES, LAYOUTS

# `a` and `b` have n rows of k, `m` is k by k, and `i` holds n row numbers. On a grid, every sum is exact.
STATEMENTS = """
    v = a - a.sum(1, keepdims=True)
    v = (a * b).sum(1)[:, None] * b + a.sum(1)[:, None]
    v = a.max(1) - b.min(1)
    v = (a == a.max(1, keepdims=True)).sum(0)
    v = a.argmax(1)
    v = (a * b).sum(1).max()
    a *= (a + b).max(1, keepdims=True); v = a.sum(1)
    v = a.sum(1); a[:] = b; v = v + a.sum(1)
    v = (a + b).sum(1); v = v[1:] - v[:-1]
    v = a[:, {p}] * 2.5 + a[:, {q}]
    v = a[:, {p}].real.astype('f4') * a[:, {q}]
    v = a[:, {p}:].sum(1)
    v = np.stack([a[:, j % {k}] + b[:, {p}] for j in range(3)], {axis})
    v = (a + b)[:, ::-1].T.copy()
    v = a.T.copy().T + b
    a[:, {p}] = b[:, {q}]; v = a[::-1] + b
    v = a.cumsum(1)
    v = np.maximum.accumulate(a + b, 1)
    v = a @ m + b
    v = (a @ m.T).max(1)
    v = (a[:, None] * b[:45]).sum(2)
    v = a[:, None, {p}] * b[:99, {q}]
    v = (a[:, :, None] * b[:, None, :]).sum(1)
    v = a * m[0] + b[:, :1]
    v = (a - m[0]) * m[:, {p}]
    v = (a[:, :, None] * m).sum() + (a * m[{p}]).max()
    a += m[1]; v = a[:, None] - b[:7] * m[0]
    v = (a + b).cumsum(1).max(1) + b.cumsum(1)[:, {p}]
    v = (a.real // (b.real + 0.25)).sum(1) + a.real[:, {p}] // 3
    v = a.real % (abs(b.real).max(1, keepdims=True) + 1)
    v = a[{k} % 8:].cumsum(0)
    v = a.T @ b
    v = a @ b.T + a[:, :1]
    v = (a @ b[:70].T).T @ a
    v = a[i] + b
    v = a[i, {p}] * b[:, {q}]
    a[i, {p}] = b[:, {q}]; v = a[:, 0]
""".strip().splitlines()


def generate_records(r):
    k, rows = r.choice([2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 10, 12, 15, 16, 17, 20, 33, 36, 100]), r.randrange(8, 300)
    dtype = r.choice(["f4", "f8", "u1", "f4", "f8", *(d for d in DTYPES if d not in ("f2", "?"))])
    statement = r.choice(STATEMENTS).strip().format(k=k, p=r.randrange(k), q=r.randrange(k), axis=r.randrange(2))
    layouts = [r.choice(["c"] * 9 + LAYOUTS[:-1]) for _ in range(4)]
    index, edge = r.choice(["i8", "i4", "i2"]), r.choice(["end", "end", "start"])

    def call(n):
        kinds = [((n, k), dtype, "grid"), ((n, k), dtype, "grid"), ((k, k), dtype, "grid"), ((n,), index, range(-n, n))]
        arrays = (f"array{(r.randrange(1000), *kind, layout, edge)}" for kind, layout in zip(kinds, layouts))
        return f"args = [{', '.join(arrays)}]"

    lengths = (
        [rows, rows] if r.random() < 0.7 else [rows, rows + r.randrange(1, 70), r.randrange(2, r.choice([16, 300]))]
    )
    return Program(
        f"def f(a, b, m, i):\n    {statement}\n    return [v]",
        [*map(call, lengths)],
        [EITHER_ZERO],
        False,
        frozenset([2]),
    )

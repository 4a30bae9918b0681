"""Grows a random NumPy program one statement at a time, running each to learn its shapes and how exact it is."""

import functools
import itertools
import math
import textwrap
import warnings
from typing import NamedTuple

import numpy as np

from tests.programs import exactness
from tests.programs.inputs import DTYPES, LAYOUTS, unguarded_array
from tests.programs.templates import FAMILIES

FILE = "<program>"
LENGTHS = [0, 1, 1, 2, 2, 3, 3, 4, 5, 7, 8, 9, 12, 15, 16, 17, 31, 33, 40, 65]
LONG_LENGTHS = {1: [257, 1000, 4099, 70001], 2: [3, 64, 129, 300], 3: [3, 17, 33, 50], 4: [2, 9, 17]}
MAX_SIZE = 200_000
NUMBERS = ["0", "1", "2", "3", "-1", "-2", "7", "True"]
SCALARS = [*NUMBERS, "0.5", "-1.5", "2.0", "0.1", "300", "1j", "np.inf", "np.nan", "-0.0", "2**40"]
SCALARS += ["np.float32(1.5)", "np.float64(0.25)", "np.float16(2)", "np.int8(-3)", "np.uint8(5)", "np.int64(2)"]
EXTREMES = [
    "1e308",
    "-3e38",
    "6e4",
    "5e-324",
    "1e-40",
    "-np.inf",
    "2**62",
    "np.float32(3e38)",
    "np.int64(2**62)",
    "0.0",
]
CHAIN_STEPS = [".reshape({0}, -1).T.ravel()", ".reshape(-1, {0}).T.ravel()", ".reshape({0}, -1)[::-1].T.ravel()"]
CHAIN_STEPS += [".reshape(-1, {0})[:, ::-1].ravel('F')", "[::-1]", ".reshape({0}, -1).T.copy().ravel()"]
SLICES = [":", ":", ":", "1:", ":-1", "1:-1", "::2", "1::2", "::-1", "2:", ":3", "-2:", "::-2", "1::3", "-2:0:-1"]
_WEIGHTS = [family.weight for family in FAMILIES]


@functools.lru_cache(256)
def _compiled(source, mode):
    return compile(source, FILE, mode)


def run(source, scope=None, array=unguarded_array):
    """The variables after running some source."""
    scope = {"np": np, "array": array} if scope is None else scope
    exec(_compiled(source, "exec"), scope)
    return scope


class Program(NamedTuple):
    function: str
    calls: list[str]
    """For each call, the source that leaves its arguments in `args`."""
    tolerances: list[exactness.Tolerance]
    raises: bool
    """Whether NumPy rejects the last statement in some call."""
    used_lines: frozenset[int] = frozenset()
    """Those whose values all reach the caller, so that they must give every warning of NumPy's."""
    unsure_lines: frozenset[int] = frozenset()
    """Those whose warnings depend on more than their operands."""
    is_unusual: bool = False
    """Whether it has arguments that may rightly be left to Python."""

    def __str__(self):
        calls = [f"{call}\nf(*args)" for call in self.calls]
        return "\n\n".join(["from tests.programs.inputs import array, np", self.function, *calls])


class Draft:
    """A program so far, with the value of each variable in each of its calls."""

    def __init__(self, random):
        self.random = r = random
        self.arguments, self.statements, self.variables, self.tolerances, self.used = {}, [], [], {}, set()
        self.raises = self.is_unusual = False
        self.unsure, self.last_write, self.written, self.has_stored = set(), -1, None, False
        self.dtype = r.choice(["f8", "f4", "i8", "f8", "f4", *DTYPES])
        self.data = r.choice(["grid"] * 4 + ["noise", "edges", "edges"])
        ndim = r.choice([1, 1, 2, 2, 2, 2, 3, 3, 4, 0])
        lengths = LONG_LENGTHS[ndim] if ndim and r.random() > 0.94 else LENGTHS[: {3: 16, 4: 11}.get(ndim)]
        shape = [r.choice(lengths) for _ in range(ndim)]
        if ndim > 1 and r.random() > 0.8:
            shape[-1] = shape[-2]
        shapes = [tuple(shape)]
        if r.random() > 0.8:
            # Equal lengths stay equal, as they would in a real program.
            for _ in range(2):
                others = {n: n + r.choice([0, 1, 2, 9, 14]) if n > 1 else n for n in shape}
                shapes.append(tuple(others[n] for n in shape))
        self.scopes = [run("") for _ in shapes]
        self.variables.append(self.new_array(shapes))

    def values(self, expression):
        return [eval(_compiled(expression, "eval"), scope) for scope in self.scopes]

    def shapes(self, expression):
        return [np.shape(value) for value in self.values(expression)]

    def new_argument(self, sources):
        name = f"a{len(self.arguments)}"
        self.arguments[name] = [f"{name} = {source}" for source in sources]
        for source, scope in zip(self.arguments[name], self.scopes):
            run(source, scope)
        return name

    def new_array(self, shapes, dtype=None, data=None):
        r = self.random
        dtype = dtype or (self.dtype if r.random() < 0.75 else r.choice(DTYPES))
        layout, edge = "c" if r.random() < 0.5 else r.choice(LAYOUTS), r.choice(["end", "end", "start"])
        seed, data = r.randrange(1000), data or [self.data] * len(shapes)
        return self.new_argument(
            f"array({seed}, {shape}, {dtype!r}, {values!r}, {layout!r}, {edge!r})"
            for shape, values in zip(shapes, data)
        )

    def call(self, k):
        return "\n".join([*(sources[k] for sources in self.arguments.values()), f"args = [{self.parameters}]"])

    @property
    def parameters(self):
        return ", ".join(self.arguments)

    def _subject(self):
        """A recent variable; seldom a scalar or an empty one, or most programs would dwindle to those."""
        r = self.random
        names = [name for name in self.variables if np.size(self.scopes[0][name]) > 1 or r.random() > 0.7]
        return r.choice((names or self.variables)[-r.choice([1, 1, 2, 99]) :])

    def grow(self):
        """Try one more statement."""
        r, known = self.random, len(self.arguments)
        family = r.choices(FAMILIES, _WEIGHTS)[0]
        blanks = Blanks(self, self._subject())
        try:
            text = blanks.format(r.choice(family.templates))
            operands = list(zip(*([np.asarray(v) for v in self.values(source)] for source in blanks.operands())))
        except (IndexError, ValueError, TypeError):
            text = None
        try:
            is_kept = text and (self._write if family.writes else self._define)(text, family.rule, operands)
        except (IndexError, ValueError, TypeError, ArithmeticError, AttributeError, MemoryError, Warning) as error:
            if not isinstance(error, Warning | MemoryError) and r.random() < (0.5 if family.is_unusual else 0.05):
                self.statements.append(text)
                self.raises = True
                return
            is_kept = False
            if family.writes:
                self._replay()
        if is_kept:
            self.is_unusual |= family.is_unusual
            if not all(exactness.warns_alike(text, values) for values in operands):
                self.unsure.add(len(self.statements) - 1)
            if family.writes:
                self.last_write, self.written = len(self.statements) - 1, blanks["x"]
            self.used.update(blanks.values())
            self.variables[:0] = blanks.new_variables
            self.variables += blanks.assigned
            self.tolerances.update(dict.fromkeys(blanks.assigned, exactness.EXACT))
            self.used -= set(blanks.assigned)
        else:
            self.arguments = dict(list(self.arguments.items())[:known])

    def _replay(self):
        """Undo whatever a failed statement wrote."""
        self.scopes = [run("\n".join([self.call(k), *self.statements])) for k in range(len(self.scopes))]

    def _append(self, statement):
        for scope in self.scopes:
            run(statement, scope)
        self.statements.append(statement)

    def _define(self, expression, rule, operands):
        results = [np.asarray(value) for value in self.values(expression)]
        if max(result.size for result in results) > MAX_SIZE:
            return False
        tolerance = exactness.loosest([rule(result, *inputs) for result, inputs in zip(results, operands)])
        if tolerance is None:
            return False
        if tolerance == exactness.EITHER_ZERO and self.random.random() < 0.7:
            expression, tolerance = f"({expression}) + 0", exactness.EXACT
        name = f"v{len(self.statements)}"
        self._append(f"{name} = {expression}")
        self.tolerances[name] = tolerance
        # An inexact value is only ever returned, so that nothing can magnify its error.
        if tolerance == exactness.EXACT:
            self.variables.append(name)
        return True

    def _write(self, statement, rule, operands):
        for target, *sources in operands:
            # `ufunc.at` writes even to a read-only array, and `copyto` lets one be copied onto itself.
            if (".at(" in statement or "copyto" in statement) and not target.flags.writeable:
                return False
            if rule(target, target, *sources) != exactness.EXACT or any(_may_slip(target, s) for s in sources):
                return False
        before = [target.tobytes() for target, *_ in operands]
        self._append(statement)
        # An empty store uses nothing.
        self.has_stored = all(target.tobytes() != old for (target, *_), old in zip(operands, before))
        return True

    def finish(self):
        returned = [name for name in self.tolerances if name not in self.used or self.random.random() > 0.85]
        # A buffer that was only written to would otherwise go unseen.
        returned += [name for name in self.variables[-1:] if name not in returned]
        body = "\n".join([*self.statements, f"return [{', '.join(returned)}]"])
        return Program(
            f"def f({self.parameters}):\n{textwrap.indent(body, '    ')}",
            [self.call(k) for k in range(len(self.scopes))],
            [self.tolerances.get(name, exactness.EXACT) for name in returned],
            self.raises,
            self._lines(self._used(returned)),
            self._lines(self.unsure),
            self.is_unusual,
        )

    def _used(self, returned):
        """A later store could replace any earlier value, and a loop its own."""
        defined = [k for k in range(self.last_write + 1, len(self.statements)) if f"v{k}" in returned]
        defined = [k for k in defined if all(np.size(scope[f"v{k}"]) for scope in self.scopes)]
        is_seen = self.written in self.arguments and self.has_stored and "\n" not in self.statements[self.last_write]
        whole = [*defined, *[self.last_write] * is_seen]
        return [k for k in whole if not any(part in self.statements[k] for part in (")[", "_like(", "[] "))]

    def _lines(self, statements):
        starts = list(itertools.accumulate((text.count("\n") + 1 for text in self.statements), initial=2))
        return frozenset(line for k in statements for line in range(starts[k], starts[k + 1]))


def _may_slip(target, source):
    """NumPy overwrites what it has yet to read when overlapping vectors have different steps."""
    return target.ndim == 1 and np.may_share_memory(target, source) and source.strides[-1:] != target.strides


class Blanks(dict):
    """The text for each blank of a template, made on first use to suit the variable or the view that is written."""

    def __init__(self, draft, x):
        super().__init__(x=x)
        self.draft, self.random, self.new_variables = draft, draft.random, []
        self.assigned = []

    def __missing__(self, blank):
        self[blank] = str(getattr(self, f"_{blank}")())
        return self[blank]

    def format(self, template):
        if "{t}" in template:
            self["t"] = self._t()
        return template.format_map(self)

    def operands(self):
        return [self._subject, *(self[blank] for blank in ("twin", "matrix", "vector", "y") if blank in self)]

    @property
    def _subject(self):
        return self.get("t", self["x"])

    @property
    def _shapes(self):
        return self.draft.shapes(self._subject)

    @property
    def _ndim(self):
        return len(self._shapes[0])

    def _new(self, shapes):
        self.new_variables.append(self.draft.new_array(shapes))
        return self.new_variables[-1]

    def _t(self):
        return f"{self['x']}[{self._index() if self.random.random() < 0.7 else '...'}]"

    def _twin(self):
        """An array of the same shape: an old one or a view of it, a new argument, or one that overlaps another."""
        r, draft, shapes = self.random, self.draft, self._shapes
        for _ in range(3):
            name = r.choice(draft.variables)
            view = name + r.choice(["", "", "", ".T", "[::-1]", "[..., ::-1]", f"[{self._index()}]"])
            try:
                if draft.shapes(view) == shapes:
                    is_passed = name in draft.arguments and r.random() > 0.85
                    return draft.new_argument([view] * len(shapes)) if is_passed else view
            except (IndexError, AttributeError, TypeError):
                continue
        return self._new(shapes)

    def _y(self):
        """Anything that broadcasts to the shape."""
        r, shapes, kind = self.random, self._shapes, self.random.random()
        if kind < 0.25:
            return self._scalar()
        if kind < 0.7:
            return self._twin()
        for name in reversed(self.draft.variables):
            if name != self["x"] and all(map(_broadcasts, self.draft.shapes(name), shapes)):
                return name
        kept, first = [r.random() < 0.6 for _ in shapes[0]], r.randint(0, self._ndim)
        return self._new([tuple(n if keep else 1 for n, keep in zip(shape, kept))[first:] for shape in shapes])

    def _scalar(self):
        r = self.random
        if r.random() < 0.8:
            return f"({r.choice(SCALARS)})"
        kind = r.choice(["int", "float", "np.float32", "np.int16"])
        return self.draft.new_argument([f"{kind}({r.randint(-3, 5)})" for _ in self.draft.scopes])

    def _extreme(self):
        return f"({self.random.choice(EXTREMES)})"

    def _option(self):
        """A NumPy integer, written out or as an argument that changes."""
        r, kind = self.random, self.random.choice(["np.int64", "np.int64", "np.int32", "np.int16"])
        values = [f"{kind}({r.randint(1, 3)})" for _ in self.draft.scopes]
        return values[0] if r.random() < 0.3 else self.draft.new_argument(values)

    def _casting(self):
        return repr(self.random.choice(["no", "equiv", "safe", "same_kind", "unsafe"]))

    def _chain(self):
        """Many views in a row, whose composed index would be huge."""
        r, size = self.random, math.gcd(*map(math.prod, self._shapes))
        factors, text = [k for k in range(2, 70) if size % k == 0] or [1], f"{self['x']}.ravel()"
        for _ in range(r.randint(4, 14)):
            text += r.choice(CHAIN_STEPS).format(r.choice(factors))
            text = r.choice(["{}"] * 5 + ["(+{})", "np.roll({}, 1)"]).format(text)
        return text

    def _mask(self):
        if self.random.random() < 0.6:
            return f"({self._subject} {self.random.choice(['>', '<', '!='])} {self.random.choice('012')})"
        return self.draft.new_array(self._shapes, "?")

    def _matrix(self):
        columns = self.random.choice([(), (1,), (3,), (8,), (17,), (40,)])
        return self._new([(shape[-1], *columns) for shape in self._shapes])

    def _short(self):
        if max(map(math.prod, self._shapes)) ** 2 > MAX_SIZE and self._ndim == 1:
            raise ValueError("a matrix with this diagonal would be too large")
        return self["x"]

    def _occupied(self):
        if any(shape[:1] == (0,) for shape in self._shapes):
            raise ValueError("NumPy never finishes wrapping an index around an empty axis")
        return self["x"]

    def _trips(self):
        """Enough for the loop to be traced once; now and then an argument that changes."""
        r = self.random
        if max(map(math.prod, self._shapes)) > MAX_SIZE // 50:
            raise ValueError("a loop would be too slow")
        if r.random() < 0.7:
            return r.randint(17, 24)
        return self.draft.new_argument([str(r.randint(17, 30)) for _ in self.draft.scopes])

    def _assigned(self, letter):
        self.assigned.append(f"{letter}{len(self.draft.statements)}")
        return self.assigned[-1]

    def _p(self):
        return self._assigned("p")

    def _q(self):
        return self._assigned("q")

    def _vector(self):
        if max(map(math.prod, self._shapes)) > MAX_SIZE // 10:
            raise ValueError("an outer product would be too large")
        return self._new([(self.random.choice([1, 2, 3, 5, 9]),)] * len(self._shapes))

    def _positions(self, axis):
        r = self.random
        shape, dtype = r.choice([(3,), (1,), (0,), (9,), (20,), (2, 5)]), r.choice(["i8", "i8", "i4", "u1", "i1"])
        excess = int(r.random() > 0.9)
        ends = [min(max(lengths[axis], 1) + excess, 127) for lengths in self._shapes]
        ranges = [range(0 if dtype == "u1" else -end, end) for end in ends]
        return self.draft.new_array([shape] * len(ends), dtype, ranges)

    def _rows(self):
        return self._positions(0)

    def _columns(self):
        return self._positions(-1)

    def _index(self):
        r, ndim = self.random, len(self.draft.shapes(self["x"])[0])
        items = [r.choice(SLICES if r.random() < 0.85 else ["0", "-1", "1"]) for _ in range(r.randint(0, ndim) or ndim)]
        if r.random() > 0.9:
            items.insert(r.randint(0, len(items)), "None")
        return ", ".join(["..."] * (not items or r.random() > 0.8) + items)

    def _axis(self):
        return self.random.randrange(-self._ndim, self._ndim) if self._ndim else None

    def _axes(self):
        return tuple(self._permutation()[: self.random.randint(min(1, self._ndim), self._ndim)])

    def _permutation(self):
        return self.random.sample(range(self._ndim), self._ndim)

    def _reduction(self):
        axis = self.random.choice([self._axis, self._axis, self._axes, lambda: None])()
        return f"axis={axis}{self.random.choice(['', ', keepdims=True'])}"

    def _number(self):
        return self.random.choice(NUMBERS)

    def _dtype(self):
        return repr(self.random.choice(DTYPES))

    def _order(self):
        return repr(self.random.choice("CFK"))

    def _mode(self):
        return repr(self.random.choice(["constant", "edge", "wrap", "reflect", "symmetric"]))

    def _bit(self):
        return self.random.randint(0, 1)

    def _count(self):
        return self.random.randint(1, 3)

    def _shift(self):
        return self.random.choice([0, 1, -1, 2, -3, 11])


def _broadcasts(shape, to):
    return len(shape) <= len(to) and all(n in (1, m) for n, m in zip(shape[::-1], to[::-1]))


def generate(random):
    """A program of two to six statements, or now and then a dozen."""
    # What NumPy warns of, such as dropping an imaginary part, is left out.
    with np.errstate(all="ignore"), warnings.catch_warnings(action="error"):
        draft, length = Draft(random), random.choice([2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 5, 6, 12])
        for _ in range(10 * length):
            if len(draft.statements) == length or draft.raises:
                break
            draft.grow()
        return draft.finish()

"""Random graphs with their inputs, and ways to run a graph after each pass.

Values are small whole numbers, so every sum is exact in any order and results must match bit for bit.
"""

import dataclasses
import random

import numpy as np

from fuse.codegen.lower import lower
from fuse.codegen.program import generate
from fuse.ir import call, interpret_loops, interpret_steps
from fuse.ir.builder import GraphBuilder
from fuse.ir.graph import Graph, Output, Write, ancestors, fallible
from fuse.ir.index import Counter, Symbol, clamp, dense_strides, hint, piecewise, positions, product
from fuse.ir.interpret_graph import concrete
from fuse.ir.ops import BOOL, INT64
from fuse.ir.target import Target, named_target
from fuse.ir.verify import verify_routine
from fuse.runtime.dispatcher import Dispatcher
from fuse.runtime.variant import Variant


def cramped(target):
    """A machine whose caches are so small that tiny arrays are tiled, split, packed and threaded."""
    return dataclasses.replace(target, l1_bytes=512, l2_bytes=4096, l3_bytes=4096, run_bytes=16, grain=1, cores=2)


class WideTarget(Target):
    """Gets the loops and shuffles of AVX-512, which LLVM splits into whatever the features allow."""

    vector_bytes, registers = 64, 32

    @property
    def description(self):
        return f"wide {super().description}"


def runnable_targets():
    """The host, each lesser level of x86-64 that it can run, and the host with the widest vectors."""
    names = ["native", "x86-64-v3", "x86-64"] if "avx2" in named_target("native").features else ["native"]
    return [*map(named_target, names), WideTarget(**dataclasses.asdict(named_target("native")))]


def _checks(nodes):
    return tuple(fallible(nodes))


def _sorted_rows(x):
    return (np.sort(x, -1).copy(),)


class RandomGraph:
    def __init__(self, seed, size=12, steps=None):
        self.random = r = random.Random(seed)
        self.builder, self.inputs, self.arrays = GraphBuilder(), [], []
        self.dtype = np.dtype(r.choice(["f4", "f8", "f8", "i8", "i4", "i2", "u1"]))
        lengths = [r.choice([1, 2, 3, 4, 7, 9, 16, 17, 33, 40, 70]) for _ in range(2)] + [r.choice([2, 3, 5, 12])]
        symbols = [
            Symbol(f"s{k}", r.choice([9, 50]), 9) if n > 8 and r.random() < 0.3 else None for k, n in enumerate(lengths)
        ]
        self.symbols = {symbol.name: n for symbol, n in zip(symbols, lengths) if symbol}
        self.lengths = [symbol.expr if symbol else n for symbol, n in zip(symbols, lengths)]
        self.shape = tuple(r.sample(self.lengths, r.choice([1, 2, 2, 2, 3])))
        self.pool = [self._input(self.shape)]
        self.written, self.depth = {}, 0
        for _ in range(r.randint(2, size)):
            self.pool.append(getattr(self, r.choice(steps or self.STEPS))(self._recent()))
        used = {arg for node in self.pool for arg in node.args}
        results = [node for node in self.pool[1:] if r.random() < (0.1 if node in used else 0.7)] or self.pool[-1:]
        outputs = [Output(node, tuple(r.sample(range(len(node.shape)), len(node.shape)))) for node in results]
        outputs = [o if r.random() < 0.3 else Output(o.node, tuple(sorted(o.order))) for o in outputs]
        checks = _checks(ancestors([*self.pool, *self.written.values()]))
        self.graph = Graph(tuple(outputs), tuple(Write(*pair) for pair in self.written.items()), checks)

    STEPS = (*["_map"] * 6, *["_reduce"] * 3, *["_view"] * 3, "_stencil", "_stencil", "_concat", "_scan", "_gather")
    STEPS += ("_store", "_store", "_scatter", "_product", "_extern", "_write", "_repeat")

    def _recent(self):
        return self.random.choice(self.pool[-self.random.choice([1, 2, 4, 99]) :])

    def _input(self, shape):
        r = self.random
        order = r.sample(range(len(shape)), len(shape)) if r.random() < 0.3 else list(range(len(shape)))
        step = r.choice([1, 1, 1, 1, 2, -1])
        strides = tuple(stride * step for stride in dense_strides(shape, order))
        sizes = concrete(shape, self.symbols)
        flat = np.random.default_rng(r.getrandbits(32)).integers(0, 8, np.prod(sizes, dtype=int) * abs(step))
        array = flat.astype(self.dtype)[::step].reshape([sizes[k] for k in order]).transpose(np.argsort(order).tolist())
        self.arrays.append(array)
        self.inputs.append(self.builder.input(len(self.inputs), self.dtype, shape, strides))
        return self.inputs[-1]

    def _small(self, node):
        """The node brought back into 0..7."""
        return self.builder.map("remainder", [node, self.builder.full(node.shape, 7, node.dtype)])

    def _like(self, shape):
        """Some node, broadcast to the shape."""
        for node in self.random.sample(self.pool, len(self.pool)):
            tail = shape[len(shape) - len(node.shape) :]
            if len(node.shape) <= len(shape) and all(n in (1, m) for n, m in zip(node.shape, tail)):
                return self.builder.broadcast(node, shape)
        return self._input(shape)

    def _axis(self, node):
        return self.random.randrange(len(node.shape))

    def _map(self, x):
        b, r = self.builder, self.random
        if (
            r.random() < 0.5
            and all(n in (1, m) for n, m in zip(x.shape, self.shape))
            and len(x.shape) == len(self.shape)
        ):
            x = b.broadcast(x, self.shape)
        y = self._like(x.shape) if r.random() < 0.8 else self._input(x.shape)
        if r.random() < 0.15:
            return b.map("where", [b.map("less", [x, y], BOOL), x, self._like(x.shape)])
        op = r.choice(["add", "multiply", "maximum", "minimum"])
        return b.map(op, [x, y]) if op.endswith("mum") else self._small(b.map(op, [x, y]))

    def _reduce(self, x):
        b, r = self.builder, self.random
        axes = r.sample(range(len(x.shape)), r.choice([1, 1, r.randint(1, len(x.shape))])) if x.shape else []
        folded = b.reduce(r.choice(["add", "add", "maximum", "argmax", "argmin"]), x, axes)
        kept = tuple(1 if k in axes else n for k, n in enumerate(x.shape))
        return self._small(b.cast(b.reshape(folded, kept) if r.random() < 0.7 else folded, self.dtype))

    def _along(self, x, axis, length, index):
        shape = (*x.shape[:axis], length, *x.shape[axis + 1 :])
        return shape, [index(at) if k == axis else at for k, at in enumerate(positions(shape))]

    def _slice(self, x):
        axis = self._axis(x)
        n = x.shape[axis]
        if hint(n) < 4:
            return self._along(x, axis, 1, lambda _: n - 1)
        start = self.random.randrange(3)
        choices = [
            (n - 2, lambda i: i + start),
            (n // 2, lambda i: 2 * i),
            (n, lambda i: n - 1 - i),
            (2, lambda i: i + 1),
        ]
        return self._along(x, axis, *self.random.choice(choices))

    def _view(self, x):
        b, r = self.builder, self.random
        if not x.shape:
            return b.broadcast(x, self.shape)
        axis = self._axis(x)
        n, order = x.shape[axis], r.sample(range(len(x.shape)), len(x.shape))
        match r.randrange(6):
            case 0:
                shape = tuple(x.shape[k] for k in order)
                return b.view(x, shape, [positions(shape)[order.index(k)] for k in range(len(shape))])
            case 1:
                return b.reshape(x, r.choice([(product(x.shape),), tuple(x.shape[k] for k in order)]))
            case 2:
                return b.view(x, *self._along(x, axis, n, lambda i: piecewise(i - 1, i - 1, n - 1)))
            case 3 if hint(product(x.shape)) < 3000:
                index = r.choice([lambda i: i // 2, lambda i: i % n, lambda i: clamp(i - 1, n)])
                return b.view(x, *self._along(x, axis, 2 * n, index))
        return b.view(x, *self._slice(x))

    def _stencil(self, x):
        if not x.shape:
            return x
        b, axis = self.builder, self._axis(x)
        n = x.shape[axis]
        if (isinstance(n, int) and n < 4) or self.random.random() < 0.3 or n not in self.lengths:
            parts = [b.view(x, *self._along(x, axis, n, lambda i, k=k: clamp(i + k, n))) for k in (-1, 1)]
        else:
            parts = [b.view(x, *self._along(x, axis, n - 2, lambda i, k=k: i + k)) for k in (0, 2)]
        return self._small(b.map("add", parts))

    def _concat(self, x):
        if not x.shape or hint(product(x.shape)) > 3000:
            return x
        count = self.random.choice([1, 1, 2, 9]) if hint(product(x.shape)) < 300 else 1
        return self.builder.concat([x, *(self._like(x.shape) for _ in range(count))], self._axis(x))

    def _scan(self, x):
        return (
            self._small(self.builder.scan(self.random.choice(["add", "maximum"]), x, self._axis(x))) if x.shape else x
        )

    def _indices(self, x):
        b, axis = self.builder, self._axis(x)
        shape = self.random.choice([x.shape, tuple(n if k == axis else 1 for k, n in enumerate(x.shape))])
        data = b.map("minimum", [b.cast(self._like(shape), INT64), b.iota(shape, x.shape[axis] - 1)])
        return [
            b.broadcast(data, x.shape) if k == axis else b.iota(x.shape, at) for k, at in enumerate(positions(x.shape))
        ]

    def _gather(self, x):
        return self.builder.gather(x, self._indices(x)) if x.shape else x

    def _scatter(self, x):
        if not x.shape:
            return x
        combiner = self.random.choice([None, "add"])
        result = self.builder.scatter(x, self._indices(x), self._like(x.shape), combiner)
        return self._small(result) if combiner else result

    def _store(self, x):
        if not x.shape:
            return x
        b = self.builder
        if len(x.shape) > 1 and self.random.random() < 0.2:
            side = (min(*concrete(x.shape, self.symbols), 9),)
            return b.store(x, positions(side) * len(x.shape), self._like(side))
        shape, index = self._slice(x)
        other_shape, other_index = self._slice(x)
        value = b.view(x, shape, other_index if other_shape == shape else index)
        return b.store(x, index, self._small(b.map("add", [value, self._like(shape)])))

    def _write(self, _):
        target = self.random.choice(self.inputs)
        current = self.written.get(target, target)
        self.written[target] = self._store(current) if self.random.random() < 0.8 else self._like(target.shape)
        return self.written[target]

    def _product(self, x):
        if not x.shape or hint(product(x.shape)) > 3000:
            return x
        b, columns = self.builder, self.random.choice(self.lengths)
        shape = (*x.shape[:-1], columns, x.shape[-1])
        *rows, column, depth = positions(shape)
        if self.random.random() < 0.5:
            other = b.view(self._like((x.shape[-1], columns)), shape, [depth, column])
        else:
            other = b.view(self._like((columns, x.shape[-1])), shape, [column, depth])
        products = b.map("multiply", [b.view(x, shape, [*rows, depth]), other])
        return self._small(b.reduce("dot", products, [len(shape) - 1]))

    def _extern(self, x):
        if not x.shape:
            return x
        return self.builder.result(
            self.builder.extern("sort", _sorted_rows, [x]), 0, x.dtype, x.shape, range(len(x.shape))
        )

    def _repeat(self, x):
        """A loop that updates x from itself and from another array, at a position or over a part that shrinks."""
        if not x.shape or hint(x.shape[0]) < 3 or self.depth > 1:
            return x
        r, n = self.random, x.shape[0]
        args = [x, self._like(x.shape)]
        counter = Counter(f"k{self.depth}", r.choice([2, n - 2]), self.depth)
        outer, k = (self.builder, self.pool, self.depth), counter.expr
        self.builder = b = GraphBuilder()
        self.pool, self.depth = [b.input(slot, x.dtype, x.shape) for slot in range(2)], self.depth + 1
        first, second = self.pool
        length, source, target = r.choice([(1, k, k + 1), (n - 1 - k, k, k + 1), (k + 2, 0, 0)])
        parts = [b.view(node, *self._along(x, 0, length, lambda i: i + source)) for node in self.pool]
        value = self._small(b.map("add", parts))
        if r.random() < 0.3:
            value = b.map("maximum", [value, b.broadcast(b.reduce("minimum", value, [0]), value.shape)])
        writes = [Write(first, b.store(first, self._along(x, 0, length, lambda i: i + target)[1], value))]
        step = r.choice([None, self._repeat, self._extern, lambda _: first])
        writes += [Write(second, step(writes[0].node))] if step else []
        body = Graph((), tuple(writes))
        body = Graph((), body.writes, _checks(body.nodes))
        self.builder, self.pool, self.depth = outer
        return self.builder.carried(self.builder.repeat(body, counter, args), r.randrange(len(writes)))

    def run(self, runner):
        """What `runner(arrays)` returns, followed by the inputs as it leaves them."""
        arrays = [_same_layout(array) for array in self.arrays]
        return [*runner(arrays), *arrays]

    def interpreted(self, interpret, program):
        return lambda arrays: interpret(program, arrays, self.symbols)

    def natively(self, plan, target):
        sources = tuple(call.Argument(k) for k in range(len(self.inputs)))
        guards = [call.Binds(call.Held(n), Symbol(name, n, 9)) for name, n in self.symbols.items()]
        guards += [call.IsArray(s, node.dtype, node.shape, node.strides) for s, node in zip(sources, self.inputs)]
        results = call.Apply(lambda *arrays: arrays, tuple(call.Computed(k) for k in range(len(plan.outputs))))
        dispatcher = Dispatcher(None)
        dispatcher.add_variant(
            Variant(call.Trace(tuple(guards), sources, self.graph, results), generate(plan, target), target),
            len(sources),
            (),
        )
        return lambda arrays: dispatcher(*arrays)

    def as_loops(self, plan, target):
        def run_loop(loop, memory):
            routine = lower(loop, target)
            verify_routine(routine)
            (tiles,) = concrete([product(axis.tiles for axis in loop.axes)], memory.symbols)
            interpret_loops.interpret(routine, tiles, memory, memory.symbols)

        return lambda arrays: interpret_steps.interpret(plan, arrays, self.symbols, run_loop)


def _same_layout(array):
    base = array
    while base.base is not None:
        base = base.base
    offset = array.__array_interface__["data"][0] - base.__array_interface__["data"][0]
    return np.ndarray(array.shape, array.dtype, base.copy(), offset, array.strides)

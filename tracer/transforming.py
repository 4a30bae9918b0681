"""Traces `grad`, `vjp` and `vmap`: marks the arguments, traces the function, and transforms what it added."""

import functools
import math
from collections import OrderedDict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fuse.ir import graph as g
from fuse.ir.call import Is
from fuse.ir.index import Atom, Index, Shape, Symbol, hint, positions
from fuse.ir.ops import BOOL
from fuse.tracer import effects, membrane, numbers, outside, sizes
from fuse.tracer.array import Array, Measured, Order, computed, fresh
from fuse.tracer.functions.products import by_blas_if_large
from fuse.tracer.inputs import guard_overlap
from fuse.tracer.layout import stride_order
from fuse.tracer.marks import differentiating, marks
from fuse.tracer.operands import as_array, convert, is_weak
from fuse.tracer.present import GUESSING, is_passing
from fuse.tracer.proxy import target_of
from fuse.tracer.recording import Abandon, attempt, builder, current, describe, refuse, reject, retry, user_frame
from fuse.tracer.trips import Site
from fuse.transforms import examples
from fuse.transforms.batching import Batcher
from fuse.transforms.errors import TransformError
from fuse.transforms.reverse import Pass
from fuse.transforms.rewrite import Rewriter
from fuse.transforms.trees import Tree, flatten
from fuse.transforms.views import transposed


def enter(traced: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call one of this module's functions. Its errors are raised only by a trace that answers the present call."""
    recording = current()
    if GUESSING.get():
        recording.started = math.inf  # Giving up would only mean tracing again on every call.
    try:
        return traced(*args, **kwargs)
    except TransformError as error:
        if is_passing():
            raise
        recording.is_error |= recording.refusal is None
        recording.refusal = recording.refusal or (error.reason, error.line)
        raise Abandon from None
    except Abandon:
        if is_passing():
            raise effects.failure() from None
        raise


def bound(function: Any, *args: Any) -> Any:
    """A transformed function that is made inside the trace."""
    return membrane.lift(outside.Method(functools.partial(membrane.lift(function), *args)))


def opened(value: Any) -> Any:
    target = target_of(value)
    is_container = isinstance(target, outside.Outside) and target.kind in (list, dict, OrderedDict)
    return target.contents() if is_container else value


def constant(value: Any) -> Any:
    """An option, which may be a container of ints."""
    leaves, tree = flatten(value, opened)
    return tree.filled(numbers.pin(target_of(leaf)) for leaf in leaves)


def checked(check: Callable[..., Any], options: Sequence[Any]) -> Any:
    """What `check` makes of the options; a TypeError from it is the user's."""
    try:
        return check(*map(constant, options))
    except TypeError as error:
        reject(describe(error))


def _error(reason: str) -> TransformError:
    return TransformError(reason, current().locate())


def _depth() -> int:
    return len(current().open_scopes) - 1


def _array(leaf: Any, role: str) -> Array:
    target = target_of(leaf)
    if not isinstance(target, Array) and not is_weak(target):
        raise _error(f"{role} must hold arrays and numbers, not a {numbers.kind_of(target).__name__}")
    return target if isinstance(target, Array) else computed(as_array(target).node)


def _since(start: int, roots: Iterable[g.Node]) -> list[g.Node]:
    """Whatever depends on a mark is newer than it."""
    return g.ancestors(roots, lambda node: node.serial < start)


def _finished(start: int, roots: Sequence[g.Node], aliases: Mapping[g.Node, g.Node]) -> Rewriter:
    """Rewrites the roots and the checks with the aliases applied, and with large products handed to BLAS."""
    scope, rewriter = current().scope, Rewriter(builder(), depth=_depth())
    if is_passing():
        return rewriter  # The marks are only copies, and the values computed so far stay useful.
    kept = [check for check in scope.checks if check.serial >= start]
    rewriter.run(_since(start, [*roots, *kept, *aliases.values()]), aliases, by_blas_if_large)
    new = [rewriter[check] for check in kept] + g.fallible(_since(start, (rewriter[root] for root in roots)))
    scope.checks = dict.fromkeys([*(check for check in scope.checks if check.serial < start), *new])
    return rewriter


def _guard_inputs_apart() -> None:
    """A value read through another name for a written array has a derivative, even if no result needs the value."""
    inputs = [(buffer.input, buffer.version) for buffer, _ in current().buffers if buffer.input]
    writes = tuple(g.Write(node, node) for node, version in inputs if version)
    guard_overlap(g.Graph(tuple(g.Output(node, ()) for node, _ in inputs), writes))


class _Form(NamedTuple):
    """How an array looks to the traced function, apart from its contents."""

    order: Order
    scalar: bool

    def filled(self, node: g.Node) -> Any:
        return membrane.lift(fresh(node, self.order, self.scalar))


def _form(a: Array) -> _Form:
    return _Form(stride_order(a), a.scalar)


class _Forward:
    """A call of a function on marked copies of some of its arguments."""

    def __init__(self, function: Callable[..., Any], primals: Sequence[Any], has_aux: bool) -> None:
        leaves, self.tree = flatten(tuple(primals), opened)
        arrays = [_array(leaf, "a differentiated argument") for leaf in leaves]
        for a in arrays:
            if a.dtype.kind != "f":
                raise _error(f"a differentiated argument must hold real floats, not {a.dtype}")
        nodes = [a.node for a in arrays]
        self.start = len(builder())
        self.seeds: list[g.Node] = [builder().mark(node) for node in nodes]
        self.forms, scope = [_form(a) for a in arrays], current().scope
        with differentiating(self.seeds):
            self.returned = attempt(function, *self.tree.filled(map(_Form.filled, self.forms, self.seeds)))
        if current().scope is not scope:
            retry(current().scope.site, unroll=True)  # A loop was left early.
        _guard_inputs_apart()
        self.result = self.returned
        if has_aux:
            pair = opened(self.returned)
            if type(pair) not in (tuple, list) or len(pair) != 2:
                raise _error("with has_aux=True, the function must return a pair")
            self.result, self.returned = pair[0], tuple(pair)

    def finish(self, others: Sequence[g.Node], replacements: Mapping[g.Node, g.Node]) -> tuple[Any, list[g.Node]]:
        """What the function returned, and the other nodes, without the marks."""
        leaves, tree = flatten(self.returned, lambda value: value)
        arrays = [t.array if isinstance(t, Measured) else t for t in map(target_of, leaves)]
        nodes = {k: a.node for k, a in enumerate(arrays) if isinstance(a, Array)}
        new = _finished(self.start, [*nodes.values(), *others], {**{m: m.args[0] for m in self.seeds}, **replacements})
        for k, node in nodes.items():
            if new[node] is not node:
                made = _form(arrays[k]).filled(new[node])
                is_float = isinstance(target_of(leaves[k]), Measured)
                leaves[k] = membrane.lift(Measured(target_of(made))) if is_float else made
        return tree.filled(leaves), [new[node] for node in others]


def _backward(
    start: int, seeds: Sequence[g.Node], pairs: Sequence[tuple[g.Node, g.Node]]
) -> tuple[list[g.Node], dict[g.Node, g.Node]]:
    """The seeds' cotangents, from pairs of a result and its cotangent, and the nodes to replace."""
    back = Pass(builder(), _since(start, (node for node, _ in pairs)), seeds, _depth())
    for node, d in pairs:
        back.add(node, d)
    back.run()
    return [back.cotangent(seed) for seed in seeds], back.replacements


def _keep_warnings(start: int, value: g.Node, cotangents: Sequence[g.Node]) -> None:
    """Compute a value that nothing needs if it has a function with a domain, such as the log in a likelihood."""
    needed = set(_since(start, cotangents))
    sites = (site for node in _since(start, [value]) if node not in needed for site in node.sites)
    if any(site.op not in ("add", "subtract", "multiply", "extern") for site in sites):
        b = builder()
        either = [b.map("isnan", [value], BOOL), b.map("equal", [value, value], BOOL)]
        current().scope.checks[b.map("bitwise_or", either)] = None


def differentiate(function: Any, argnums: Any, has_aux: bool, with_value: bool, /, *args: Any, **kwargs: Any) -> Any:
    argnums = constant(argnums)
    chosen = argnums if type(argnums) is tuple else (argnums,)
    if not all(-len(args) <= k < len(args) for k in chosen):
        raise _error(f"argnums={argnums} needs more than the {len(args)} positional arguments that were given")
    places = [k % len(args) for k in chosen]
    if len(set(places)) < len(places):
        raise _error(f"argnums={argnums} names an argument twice")

    def call(*primals: Any) -> Any:
        given = dict(zip(places, primals))
        return attempt(function, *(given.get(k, arg) for k, arg in enumerate(args)), **kwargs)

    forward = _Forward(call, [args[k] for k in places], has_aux)
    target = target_of(forward.result)
    out = _array(target, "") if isinstance(target, Array) or is_weak(target) else None
    if out is None or out.shape or out.dtype.kind != "f":
        found = f"{out.dtype} of shape {sizes.show(out.shape)}" if out else f"a {numbers.kind_of(target).__name__}"
        raise _error(f"grad needs a function that returns one real float, not {found}")
    cotangents, replacements = _backward(forward.start, forward.seeds, [(out.node, builder().constant(1, out.dtype))])
    if not with_value:
        forward.returned = forward.returned[1] if has_aux else None
        _keep_warnings(forward.start, out.node, cotangents)
    returned, nodes = forward.finish(cotangents, replacements)
    gradients = forward.tree.filled(map(_Form.filled, forward.forms, nodes))
    gradients = gradients if type(argnums) is tuple else gradients[0]
    return (returned, gradients) if with_value else (gradients, returned) if has_aux else gradients


@dataclass(frozen=True, eq=False)
class Recorded:
    """A traced function from `seeds` to `results`, which a pullback carries into the trace that calls it."""

    seeds: Sequence[g.Node]
    results: Sequence[g.Node]
    leaves: Sequence[g.Node]
    """The seeds, and all else that it reads. The pullback holds their values, and those of the symbols."""
    symbols: Sequence[Symbol]
    forms: Sequence[_Form]
    in_tree: Tree
    out_tree: Tree


def vjp(kind: type, function: Any, has_aux: bool, /, *primals: Any) -> Any:
    """`kind` is the class of pullbacks."""
    recording, forward = current(), _Forward(function, primals, has_aux)
    outs, out_tree = flatten(forward.result, opened)
    results = [_array(leaf, "the result").node for leaf in outs]
    if any(node.dtype.kind == "c" for node in results):
        raise _error("cannot differentiate a function with a complex result")
    # The marks of enclosing transformations must stay in this trace.
    outer = {*forward.seeds, *(n for n in g.ancestors(results) if isinstance(n, g.Mark) and n.serial < forward.start)}
    inner = g.ancestors(results, outer.__contains__)
    read = (
        n for n in (*results, *(arg for node in inner for arg in node.args)) if n in outer or isinstance(n, g.Input)
    )
    leaves = list(dict.fromkeys([*forward.seeds, *read]))
    symbols = [*recording.symbols.values(), *(scope.counter for scope in recording.open_scopes if scope.counter)]
    recorded = Recorded(forward.seeds, results, leaves, symbols, forward.forms, forward.tree, out_tree)
    returned, values = forward.finish(leaves, {})
    pullback = outside.Instance(kind)
    pullback.fields.update(
        recorded=membrane.admit_constant(recorded),
        values=membrane.lift(tuple(fresh(node) for node in values)),
        sizes=membrane.lift(tuple(symbol.expr for symbol in symbols)),
    )
    return (returned[0], membrane.lift(pullback), returned[1]) if has_aux else (returned, membrane.lift(pullback))


def _fitted(node: g.Node, shape: Shape) -> g.Node:
    """The node with its lengths spelled as in `shape`, which they must equal."""
    if not sizes.same_shape(node.shape, shape):
        raise _error(f"a cotangent has shape {sizes.show(node.shape)}, and its result {sizes.show(shape)}")
    return builder().view(node, shape, positions(shape))


def pull(pullback: Any, cotangent: Any) -> Any:
    recording, b, held = current(), builder(), target_of(pullback.recorded)
    recorded: Recorded = held.value
    if not held.is_constant:
        recording.guard(Is(held.source, recording.held(recorded)))
    given = recorded.out_tree.spread(cotangent, opened, whole=True)
    if given is None:
        raise _error("the containers of the cotangent do not match those of the result")
    lengths: dict[Atom, Index] = {}
    for symbol, value in zip(recorded.symbols, pullback.sizes):
        if (size := numbers.as_size(target_of(value))) is not symbol.expr:
            lengths[symbol] = size
    copy = Rewriter(b, lengths, _depth(), is_silent=True)  # The call of `vjp` has given the warnings.
    for leaf, value in zip(recorded.leaves, pullback.values):
        copy.done[leaf] = _fitted(target_of(value).node, copy.shape(leaf.shape))
    start = len(b)
    for seed in recorded.seeds:
        copy.done[seed] = b.mark(copy[seed])
    copy.run(g.ancestors(recorded.results, copy.done.__contains__))
    pairs = []
    for result, leaf in zip(map(copy.__getitem__, recorded.results), given):
        if result.dtype.kind == "f":
            pairs.append((result, _fitted(convert(_array(leaf, "a cotangent"), result.dtype), result.shape)))
    seeds = [copy[seed] for seed in recorded.seeds]
    cotangents, replacements = _backward(start, seeds, pairs)
    new = _finished(start, cotangents, {**{mark: mark.args[0] for mark in seeds}, **replacements})
    return recorded.in_tree.filled(form.filled(new[d]) for form, d in zip(recorded.forms, cotangents))


def map_over(function: Any, in_axes: Any, out_axes: Any, /, *args: Any, **kwargs: Any) -> Any:
    recording, state, frame = current(), marks(), user_frame()
    mapping = examples.Mapping(constant(in_axes), constant(out_axes), args, kwargs, opened, recording.locate())
    size = mapping.size(lambda leaf: _array(leaf, "a mapped argument").shape, sizes.equal)
    site = recording.sites.setdefault((frame and (frame.f_code, frame.f_lasti), state.mapped), Site())
    if is_passing() or not site.split:
        if not is_passing() and not state.differentiated:
            refuse("a mapped function writes to an array that all its examples share")
        return mapping.looped(function, sizes.pin(size), membrane.lift(np))
    scope = recording.scope
    state.mapped += 1
    try:
        return _batched(function, mapping, size, site)
    except Abandon:
        # Without a derivative to carry, the loop is better left to Python.
        if state.differentiated and recording.scope is scope and not (recording.is_error or recording.is_retried):
            recording.refusal = None
            retry(site, unroll=True)
        raise
    finally:
        state.mapped -= 1


def _moved(node: g.Node, source: int, destination: int) -> g.Node:
    order = [axis for axis in range(len(node.shape)) if axis != source]
    return transposed(builder(), node, [*order[:destination], source, *order[destination:]])


def _batched(function: Any, mapping: examples.Mapping, size: Index, site: Site) -> Any:
    b, scope = builder(), current().scope
    wholes = {k: target_of(a) for k, a in enumerate(mapping.leaves) if mapping.axes[k] is not None}
    batches = {k: _moved(a.node, mapping.axes[k] or 0, 0) for k, a in wholes.items()}
    batcher, start, parts = Batcher(b, size, _depth()), len(b), {}
    for k, batch in batches.items():
        shape = batch.shape[1:]
        mark = b.mark(b.view(batch, shape, [0, *positions(shape)]), is_example=True)
        batcher.batched[mark], marks().sites[mark.tag] = _fitted(batch, (size, *shape)), site
        parts[k] = computed(mark)
    versions = {buffer: buffer.version for buffer in marks().buffers}
    given = [membrane.lift(parts[k]) if k in parts else leaf for k, leaf in enumerate(mapping.leaves)]
    results, tree, axes = mapping.call(functools.partial(attempt, function), given)
    if current().scope is not scope:
        retry(current().scope.site, unroll=True)  # A loop was left early.

    is_array = [axis is not None or isinstance(target_of(r), Array | Measured) for r, axis in zip(results, axes)]
    nodes = {k: _array(r, "the result of a mapped function").node for k, r in enumerate(results) if is_array[k]}
    written = {k: part.node for k, part in parts.items() if part.buffer.version}
    owners = [a.buffer.owner for a in map(target_of, mapping.leaves) if isinstance(a, Array)]
    shared = [*versions, *(buffer for buffer, _ in current().buffers)]
    is_aliased = any(owners.count(wholes[k].buffer.owner) > 1 for k in written)
    if is_aliased or any(buffer.version != versions.get(buffer, 0) for buffer in shared):
        retry(site, unroll=True)  # One example could see what another wrote.
    checks = [check for check in scope.checks if check.serial >= start]
    scope.checks = {check: None for check in scope.checks if check.serial < start}
    if hint(size):
        batcher.run(_since(start, [*nodes.values(), *written.values(), *checks]))
        scope.checks.update(dict.fromkeys(map(batcher.check, checks)))
    stacks = {k: batcher.whole(node) for k, node in nodes.items() if axes[k] is not None}
    if any(node in batcher.batched for k, node in nodes.items() if k not in stacks):
        raise mapping.varying_result()
    new = _finished(start, [*stacks.values(), *map(batcher.whole, written.values())], {})
    for k, node in written.items():
        wholes[k].store(_fitted(_moved(new[batcher.whole(node)], 0, mapping.axes[k] or 0), wholes[k].shape))
    for k, stack in stacks.items():
        results[k] = membrane.lift(
            fresh(_moved(new[stack], 0, mapping.axis(axes[k] or 0, len(stack.shape), "out_axes")))
        )
    return tree.filled(results)

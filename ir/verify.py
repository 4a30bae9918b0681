"""Checks the invariants of each IR, so that a fault shows in the pass that made it."""

from collections.abc import Iterable, Sequence

from fuse.ir import graph as g
from fuse.ir import loops
from fuse.ir.index import Axis, Index, Shape, atoms, total
from fuse.ir.ops import BOOL, INT64, OPS, UserOp, is_known
from fuse.ir.plan import Kernel, Plan
from fuse.ir.program import Call, all_steps
from fuse.ir.stage import Compute, Load, Stage, Stages, Step, indices, reads, writes


class MalformedError(Exception):
    """An IR breaks one of its invariants: a fault in the compiler."""


def _require(condition: object, where: object, what: str) -> None:
    if not condition:
        raise MalformedError(f"{where}: {what}")


def _is_within(index: Iterable[Index], shape: Shape) -> bool:
    axes = (atom for part in index for atom in atoms(part) if isinstance(atom, Axis))
    return all(axis.number < len(shape) and axis.stop == shape[axis.number] for axis in axes)


def _can_fold(combiner: str | None) -> bool:
    return combiner in g.SPECIAL_FOLDS or (combiner in OPS and OPS[combiner].identity is not None)


def verify_graph(graph: g.Graph) -> None:
    for node in graph.nodes:
        _require(all(arg.serial < node.serial for arg in node.args), node, "comes before an operand")
        _verify_node(node)
    for node, order in graph.outputs:
        _require(sorted(order) == list(range(len(node.shape))), node, "has an order that does not match its axes")
    for target, node in graph.writes:
        _require((target.dtype, target.shape) == (node.dtype, node.shape), node, "does not fit the input it replaces")
    for node in graph.checks:
        _require((node.dtype, node.shape) == (BOOL, ()), node, "is checked but is not one boolean")


def _verify_node(node: g.Node) -> None:
    match node:
        case g.Map():
            _require(is_known(node.op), node, f"has the unknown op {node.op}")
            _require(all(arg.shape == node.shape for arg in node.args), node, "broadcasts implicitly")
            alike = node.args[1:] if node.op == "where" else node.args[:1] if node.op == "ldexp" else node.args
            _require(len({arg.dtype for arg in alike}) == 1 or isinstance(node.op, UserOp), node, "casts implicitly")
        case g.View():
            _require(len(node.index) == len(node.args[0].shape), node, "has an index of the wrong length")
            _require(_is_within(node.index, node.shape), node, "uses an axis that it does not have")
        case g.Iota():
            _require(_is_within([node.index], node.shape), node, "uses an axis that it does not have")
        case g.Concat(axis=axis):
            rests = {(part.dtype, part.shape[:axis], part.shape[axis + 1 :]) for part in (node, *node.args)}
            length = total(part.shape[axis] for part in node.args)
            _require(len(rests) == 1 and length == node.shape[axis], node, "has parts that do not fit")
        case g.Gather() | g.Scatter():
            points = node.args[1] if isinstance(node, g.Scatter) else node
            index = node.args[1 + isinstance(node, g.Scatter) :]
            _require(len(index) == len(node.args[0].shape), node, "has an index of the wrong length")
            _require(all((i.dtype, i.shape) == (INT64, points.shape) for i in index), node, "has a mistyped index")
            _require(points.dtype == node.args[0].dtype, node, "casts implicitly")
        case g.Repeat(body=body):
            verify_graph(body)
            inputs = [inner for inner in body.nodes if isinstance(inner, g.Input)]
            fits = all((node.args[i.slot].dtype, node.args[i.slot].shape) == (i.dtype, i.shape) for i in inputs)
            _require(fits and not body.outputs, node, "has a body that does not fit its operands")
        case g.Reduce():
            _require(_can_fold(node.combiner), node, f"cannot fold with {node.combiner}")


def _verify_stage(stage: Stage) -> None:
    for place, term in enumerate(stage.body):
        _require(all(arg < place for arg in term.args), stage, "uses a term before it is computed")
        _require(not isinstance(term, Compute) or is_known(term.op), stage, "has an unknown op")
    for term in (*stage.body, stage.store):
        _require(_is_within(indices(term), stage.shape), stage, "uses an axis that it does not have")
        _require(not isinstance(term, Load) or len(term.index) == len(term.buffer.shape), stage, "has a bad index")
    is_position = (stage.combiner or "").startswith("arg")
    is_typed = stage.store.dtype.kind == "i" if is_position else stage.store.dtype == stage.body[-1].dtype
    _require(is_typed, stage, "stores another type")
    if stage.kind == "fold":
        stored = {atom.number for part in stage.store.index for atom in atoms(part) if isinstance(atom, Axis)}
        _require(_can_fold(stage.combiner) and stored.isdisjoint(stage.inner), stage, "is not a fold")


def verify_steps(program: Stages | Plan) -> None:
    """Each value is complete before it is read."""
    flat: list[Step] = []
    for step in all_steps(program.steps):
        for loop in step.loops if isinstance(step, Kernel) else ():
            _require(all(len({s.shape for s in nest.stages}) == 1 for nest in loop.nests), step, "mixes domains")
            flat += loop.stages
        flat += [] if isinstance(step, Kernel) else [step]
    # A buffer that maps fill may be read before its first store, as one from `np.empty` may.
    makers = [s for s in flat if isinstance(s, Call) or (isinstance(s, Stage) and s.kind in ("fold", "scan"))]
    pending = {buffer for step in makers for buffer in writes(step)}
    for step in flat:
        if isinstance(step, Stage):
            _verify_stage(step)
        _require(pending.isdisjoint(reads(step)), step, "reads a value that a later step makes")
        pending.difference_update(writes(step))


def verify_routine(routine: loops.Routine) -> None:
    def block(body: Sequence[loops.Instruction], outer: set[loops.Value], yielded: Sequence[loops.Value]) -> None:
        known = set(outer)

        def are_defined(values: Iterable[loops.Value]) -> bool:
            return all(value in known or isinstance(value, loops.Literal) for value in values)

        for step in body:
            what = type(step).__name__
            _require(are_defined(loops.operands(step)), what, "uses a value out of scope")
            match step:
                case loops.Operation():
                    is_even = step.op == "bitcast" or all(arg.lanes == step.lanes for arg in step.args)
                    _require(is_even, step.op, "mixes widths")
                case loops.Shuffle():
                    _require(max(step.picks) < sum(arg.lanes for arg in step.args), what, "picks a missing lane")
                case loops.Read() | loops.Write():
                    place, value = step.place, step.value if isinstance(step, loops.Write) else step
                    _require(place.buffer in (*routine.buffers, *routine.scratch), what, "uses an unknown buffer")
                    widths = {place.offset.lanes, value.lanes, (place.mask or value).lanes} - {1}
                    _require(widths <= {value.lanes} and value.dtype == place.buffer.dtype, what, "is mistyped")
                case loops.For():
                    types = [[(v.dtype, v.lanes) for v in values] for values in (step.initial, step.yielded)]
                    _require(types[0] == types[1], what, "changes the type of what it carries")
                    block(step.body, {*known, step.counter, *step.carried}, step.yielded)
                    known.update(step.results)
            if isinstance(step, loops.Value):
                known.add(step)
        _require(are_defined(yielded), "For", "yields a value out of scope")

    block(routine.body, {routine.first, routine.stop, *routine.symbols.values()}, ())

"""Makes a repeat record, on each trip, the changing values that its reverse reads; the reverse recomputes the rest."""

from collections.abc import Mapping, Sequence

from fuse.ir import graph as g
from fuse.ir.builder import GraphBuilder
from fuse.ir.index import Index, counters, estimate, positions, product
from fuse.transforms.rewrite import Rewriter, loop_body

_PART_RATIO = 4
"""A part of a changing array is recorded in its place only if it is this much smaller."""


def taped(
    b: GraphBuilder,
    repeat: g.Repeat,
    forward: Rewriter,
    replacements: Mapping[g.Node, g.Node],
    writes: Sequence[g.Write],
    trip: Index,
    first_slot: int,
) -> tuple[g.Repeat, list[g.Write], list[g.Node]]:
    """The recording repeat, the reverse's writes as they read the tapes, and the tapes for its slots from `first_slot`.

    `forward` has carried the repeat's body into the reverse's, where it stands for the trip number `trip`.
    """
    roots = [*(write.node for write in writes), *replacements.values()]
    saved = _to_record(repeat, forward, [write.node for write in writes])
    recorder, tapes = _recorder(b, repeat, saved) if saved else (repeat, [])
    inner, reading = forward.builder, Rewriter(forward.builder)
    for slot, (old, tape) in enumerate(zip(saved, tapes), first_slot):
        shape = forward[old].shape
        reading.done[forward[old]] = inner.view(
            inner.input(slot, old.dtype, tape.shape), shape, [trip, *positions(shape)]
        )
    reading.run(g.ancestors(roots), replacements)
    return recorder, [g.Write(target, reading[value]) for target, value in writes], tapes


def _to_record(repeat: g.Repeat, forward: Rewriter, roots: Sequence[g.Node]) -> list[g.Node]:
    """Each is an input that the repeat writes or, if nothing else needs that input, a small part of it."""
    origins: dict[g.Node, g.Node] = {target: target for target, _ in repeat.body.writes}
    parts: dict[g.Node, g.Node] = {}
    for node in repeat.body.nodes:
        if isinstance(node, g.Scatter) and node.args[0] in origins:
            origins[node] = origins[node.args[0]]
        elif isinstance(node, g.Carried) and (before := node.args[0].args[node.slot]) in origins:
            origins[node] = origins[before]
        elif isinstance(node, g.View | g.Gather) and node.args[0] in origins and _is_small_part(node, repeat):
            parts[forward[node]] = node

    def search() -> list[g.Node]:
        whole = set(g.ancestors(roots, parts.__contains__))
        reached = {*roots, *(arg for node in whole for arg in node.args)}
        changing: list[g.Node] = [target for target, _ in repeat.body.writes if forward[target] in whole]
        return changing + [old for new, old in parts.items() if new in reached]

    found = set(search())
    parts = {new: old for new, old in parts.items() if origins[old.args[0]] not in found}
    return search()


def _is_small_part(node: g.Node, repeat: g.Repeat) -> bool:
    is_fixed = all(repeat.counter not in counters(length) for length in node.shape)
    return is_fixed and _PART_RATIO * estimate(product(node.shape)) <= estimate(product(node.args[0].shape))


def _recorder(b: GraphBuilder, repeat: g.Repeat, saved: Sequence[g.Node]) -> tuple[g.Repeat, list[g.Node]]:
    inner, counter = GraphBuilder(lambda: repeat.line), repeat.counter
    copy, writes = Rewriter(inner, depth=counter.depth + 1), []
    blanks = [b.empty((counter.trips, *node.shape), node.dtype) for node in saved]
    slots = {node: slot for slot, node in enumerate(saved, len(repeat.args))}
    for node in repeat.body.nodes:
        copy.run([node])
        if node in slots:
            # Stored at once, the value need not outlive an update of the array that it comes from.
            tape = inner.input(slots[node], node.dtype, (counter.trips, *node.shape))
            writes.append(g.Write(tape, inner.store(tape, [counter.expr, *positions(node.shape)], copy[node])))
    writes += [g.Write(copy.input(target), copy[value]) for target, value in repeat.body.writes]
    body = loop_body(writes, (copy[check] for check in repeat.body.checks))
    recorder = b.repeat(body, counter, [*repeat.args, *blanks])
    return recorder, [b.carried(recorder, slot) for slot in slots.values()]

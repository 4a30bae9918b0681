"""Turns a group into a tile loop: each value goes in registers, in a tile's scratch, or in whole memory."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import cast

from fuse.fusion.cost import streaming_bytes
from fuse.fusion.folds import expand_fold
from fuse.fusion.inlining import MAX_BODY_COST
from fuse.fusion.legality import Group, Tie
from fuse.fusion.tiling import Cut, choose_tiles
from fuse.ir.index import (
    Index,
    Lookup,
    atoms,
    ceil_div,
    dense_strides,
    estimate,
    hint,
    maximum,
    minimum,
    product,
    substitute,
)
from fuse.ir.plan import Nest, TileLoop
from fuse.ir.program import Buffer
from fuse.ir.stage import Load, Stage, Term, indices, lookups, reindexed
from fuse.ir.target import Target

Ties = tuple[Tie, ...]
"""One for each cut of the loop."""

Moves = dict[Buffer, tuple[Buffer, tuple[Index, ...]]]
"""For a buffer that moves to scratch, the scratch buffer and the index of its first element."""


def place(group: Group, is_private: Callable[[Buffer], bool], target: Target) -> tuple[TileLoop, list[Stage]]:
    """The tile loop, and the stages that must follow it to combine its partials.

    `is_private` tells whether no step outside the group needs a buffer.
    """
    cuts, large = choose_tiles(group, target), streaming_bytes(group.stages, is_private, target)
    members: dict[Stage, Ties] = {}
    later: list[Stage] = []
    for stage in group.stages:
        ties = tuple(cut.ties[stage] for cut in cuts)
        parts = [stage]
        if stage.kind == "fold":
            folded = {tie.axis: cut.tile for cut, tie in zip(cuts, ties) if tie.axis in stage.inner}
            parts, combines = expand_fold(stage, folded)
            later += combines
        members.update(dict.fromkeys(parts, ties))

    shared = {load.buffer for stage in later for load in stage.loads}
    read = {load.buffer for stage in members for load in stage.loads}
    written = [stage.store.buffer for stage in members]
    moves: Moves = {}
    placed: dict[Stage, Ties] = {}
    for stage, ties in members.items():
        placed[stage] = ties
        buffer = stage.store.buffer
        if buffer in shared or buffer not in read or written.count(buffer) > 1 or not _writes_box(stage, ties):
            continue
        if is_private(buffer):
            moves[buffer] = _scratch(stage, cuts, ties, target)
        elif _wants_copy(stage, ties, large) and not any(load.buffer is buffer for s in placed for load in s.loads):
            moves[buffer] = _scratch(stage, cuts, ties, target)
            copy = Stage("map", stage.shape, (_moved(stage.store, moves),), stage.store, stage.line)
            placed[copy] = tuple(Tie(tie.axis) for tie in ties)
    final = {s.rewritten(partial(_moved, moves=moves)) if moves and s in members else s: t for s, t in placed.items()}
    nests = tuple(_nest(stages, cuts, final[stages[0]]) for stages in _shared_nests(final))
    scratch = frozenset(new for new, _ in moves.values())
    return TileLoop(tuple(cut.tile for cut in cuts), nests, scratch, large), later


def _wants_copy(stage: Stage, ties: Ties, large: int) -> bool:
    """Whether a stored value's readers should use scratch: other tiles compute it too, or it leaves the cache."""
    buffer = stage.store.buffer
    is_whole = stage.kind == "map" and product(stage.shape) == product(buffer.shape)
    return is_whole and (any(tie.before or tie.after for tie in ties) or hint(buffer.bytes) >= large)


def _writes_box(stage: Stage, ties: Ties) -> bool:
    """Whether each tile writes a plain box of the buffer."""
    axes = [stage.axes[tie.axis] for tie in ties]
    return all([part for part in stage.store.index if axis in atoms(part)] == [axis.expr] for axis in axes)


def _scratch(stage: Stage, cuts: Sequence[Cut], ties: Ties, target: Target) -> tuple[Buffer, tuple[Index, ...]]:
    buffer = stage.store.buffer
    shape = list(buffer.shape)
    origin: list[Index] = [0] * len(shape)
    for cut, tie in zip(cuts, ties):
        dim = stage.store.index.index(stage.axes[tie.axis].expr)
        shape[dim], origin[dim] = cut.tile.size + tie.before + tie.after, _start(cut, tie)
    order = sorted(range(len(shape)), key=lambda dim: (buffer.shape[dim] != 1, -estimate(buffer.strides[dim])))
    padded = aligned_rows(shape, order, buffer.dtype.itemsize, target)
    return Buffer(buffer.name, buffer.dtype, padded, dense_strides(padded, order)), tuple(origin)


def aligned_rows(shape: Sequence[Index], order: Sequence[int], itemsize: int, target: Target) -> tuple[Index, ...]:
    """The shape with long rows grown to an odd number of cache lines, so that rows fall in different sets."""
    padded = list(shape)
    line = max(1, target.line_bytes // itemsize)
    if sum(length != 1 for length in shape) > 1 and estimate(shape[order[-1]]) >= 4 * line:
        padded[order[-1]] = (ceil_div(shape[order[-1]], line) // 2 * 2 + 1) * line
    return tuple(padded)


def _start(cut: Cut, tie: Tie) -> Index:
    return cut.tile.number.expr * cut.tile.size - tie.before


def _moved(term: Term, moves: Moves) -> Term:
    if any(load.buffer in moves for load in lookups(indices(term))):
        term = reindexed(term, partial(_moved_index, moves=moves))
    if isinstance(term, Load) and term.buffer in moves:
        buffer, origin = moves[term.buffer]
        return Load(buffer, tuple(part - start for part, start in zip(term.index, origin)))
    return term


def _moved_index(index: Index, moves: Moves) -> Index:
    values = {}
    for atom in atoms(index):
        if isinstance(atom, Lookup) and atom.buffer in moves:
            load = cast(Load, _moved(Load(atom.buffer, atom.args), moves))
            values[atom] = Lookup(load.buffer, load.index, atom.limit).expr
    return substitute(index, values)


def _shared_nests(members: dict[Stage, Ties]) -> list[list[Stage]]:
    """Put each stage in the first nest that has its loops and that is not before anything it depends on."""
    nests: list[list[Stage]] = []
    for stage, ties in members.items():
        earliest = 0
        for number, nest in enumerate(nests):
            for other in nest:
                if (same_point := _meets(other, stage)) is not None:
                    earliest = max(earliest, number + (not same_point))
        fitting = (nest for nest in nests[earliest:] if members[nest[0]] == ties and _can_share(nest, stage))
        if nest := next(fitting, []):
            nest.append(stage)
        else:
            nests.append([stage])
    return nests


def _meets(first: Stage, second: Stage) -> bool | None:
    """None if the stages are independent; else whether each point depends only on the same point."""
    pairs = [(first.store, other) for other in (*second.loads, second.store)]
    pairs += [(load, second.store) for load in first.loads]
    pairs = [(a, b) for a, b in pairs if a.buffer is b.buffer]
    if not pairs:
        return None
    hidden = lookups(part for term in (*second.body, second.store) for part in indices(term))
    writers = [stage for stage in (first, second) if any(stage.store in pair for pair in pairs)]
    return all(a == b for a, b in pairs) and first.store not in hidden and all(s.kind == "map" for s in writers)


def _can_share(nest: list[Stage], stage: Stage) -> bool:
    together = [*nest, stage]
    return (
        stage.shape == nest[0].shape
        and all(other.kind in ("map", "fold") for other in together)
        and len({other.inner for other in together if other.kind == "fold"}) <= 1
        and not any(_are_separate_products(stage, other) for other in nest)
        and sum(other.cost for other in together) <= 2 * MAX_BODY_COST
    )


def _are_separate_products(first: Stage, second: Stage) -> bool:
    """Two matrix products with no operand in common would only split the registers, and force one layout on both."""
    are_products = all(stage.combiner == "dot" and len(stage.shape) > 2 for stage in (first, second))
    return are_products and set(first.loads).isdisjoint(second.loads)


def _nest(stages: list[Stage], cuts: Sequence[Cut], ties: Ties) -> Nest:
    shape = stages[0].shape
    ranges: list[tuple[Index, Index]] = [(0, length) for length in shape]
    spans, least = list(shape), list(shape)
    for cut, tie in zip(cuts, ties):
        start, span, length = _start(cut, tie), cut.tile.size + tie.before + tie.after, shape[tie.axis]
        is_inside = length == cut.length and length % cut.tile.size == 0 and not tie.after
        ranges[tie.axis] = maximum(start, 0), start + span if is_inside else minimum(start + span, length)
        is_known = isinstance(length, int) and length == cut.length
        spans[tie.axis], least[tie.axis] = span, (length - 1) % cut.tile.size + 1 if is_known else 0
    return Nest(tuple(stages), tuple(ranges), tuple(spans), tuple(least))

"""On random graphs every pass computes the same, and the plan is near the best that a full search finds."""

import graphlib
import itertools

import pytest

from fuse.fusion.cost import objection
from fuse.fusion.legality import Group, with_halos
from fuse.fusion.partition import partition
from fuse.fusion.regions import Dependences
from fuse.fusion.stages import to_stages
from fuse.ir import interpret_graph, interpret_steps
from fuse.ir.index import estimate
from fuse.ir.stage import Stage, reads, writes
from fuse.ir.target import current_target
from fuse.ir.verify import verify_steps
from fuse.pipeline import plan_graph
from tests.differential import same
from tests.random_graphs import RandomGraph, cramped, runnable_targets

BATCHES = 8


@pytest.mark.parametrize("batch", range(BATCHES))
def test_every_pass_keeps_the_values(batch, seeds):
    targets = runnable_targets()
    for seed in seeds(240)[batch::BATCHES]:
        random, target = RandomGraph(seed), targets[seed // 2 % len(targets)]
        target = cramped(target) if seed % 2 else target
        stages, plan = to_stages(random.graph), plan_graph(random.graph, target)
        verify_steps(stages)
        runners = {
            "stages": random.interpreted(interpret_steps.interpret, stages),
            "plan": random.interpreted(interpret_steps.interpret, plan),
            "loops": random.as_loops(plan, target),
            "machine code": random.natively(plan, target),
        }
        want = random.run(random.interpreted(interpret_graph.interpret, random.graph))
        for name, runner in runners.items():
            same(random.run(runner), want, ulp=0, at=f"seed {seed}, {name}")


def is_acyclic(blocks, dependences):
    block_of = {step: number for number, block in enumerate(blocks) for step in block}
    before = {
        k: {block_of[p] for step in block for p in dependences.before[step]} - {k} for k, block in enumerate(blocks)
    }
    try:
        graphlib.TopologicalSorter(before).prepare()
    except graphlib.CycleError:
        return False
    return True


def blocks_of(steps, dependences, target):
    return [part.stages if isinstance(part, Group) else (part,) for part in partition(steps, dependences, target)[0]]


def test_groups_are_acyclic_and_run_in_dependence_order(seeds):
    for seed in seeds(150):
        steps = to_stages(RandomGraph(seed, size=40).graph).steps
        dependences = Dependences(steps)
        blocks = blocks_of(steps, dependences, cramped(current_target()))
        order = [step for block in blocks for step in block]
        assert sorted(order, key=steps.index) == list(steps)
        assert is_acyclic(blocks, dependences)
        assert all(order.index(p) < order.index(step) for step in steps for p in dependences.before[step])


def set_partitions(items):
    if not items:
        yield []
        return
    for rest in set_partitions(items[1:]):
        yield [items[:1], *rest]
        for k in range(len(rest)):
            yield [*rest[:k], items[:1] + rest[k], *rest[k + 1 :]]


def can_fuse(block, dependences, target):
    """Try every way to tie the stages' axes together."""
    if len(block) == 1 or not all(isinstance(step, Stage) for step in block):
        return len(block) == 1
    edges = [(a, b) for a, b in itertools.combinations(block, 2) if b in dependences.after[a]]
    free = [[k for k in range(len(s.shape)) if s.kind in ("map", "fold") or k not in s.inner] for s in block]
    axes = []
    for choice in itertools.product(*free):
        numbers = dict(zip(block, choice))
        is_new = all(axis[stage].axis != number for axis in axes for stage, number in numbers.items())
        if is_new and all((numbers[a], numbers[b]) in dependences.edge(a, b).links for a, b in edges):
            axes += filter(None, [with_halos(block, numbers, dependences)])
    return objection(Group(block, tuple(axes)), target) is None


def bytes_between(blocks):
    """Of the arrays that one block writes and another reads."""
    made = {buffer: block for block in blocks for step in block for buffer in writes(step)}
    passed = {b for block in blocks for step in block for b in reads(step) if made.get(b, block) is not block}
    return sum(estimate(buffer.bytes) for buffer in passed)


def test_plan_is_near_the_best_of_an_exhaustive_search():
    target, ours, best = cramped(current_target()), [], []
    kinds = ("_map", "_map", "_reduce", "_reduce", "_view", "_stencil", "_scan", "_extern")
    for seed in range(600):
        steps = to_stages(RandomGraph(seed, size=7, steps=kinds).graph).steps
        if 3 <= len(steps) <= 6:
            dependences = Dependences(steps)
            blocks = {block for k in range(1, 7) for block in itertools.combinations(steps, k)}
            fusable = {block for block in blocks if can_fuse(block, dependences, target)}
            valid = (p for p in set_partitions(steps) if fusable.issuperset(p) and is_acyclic(p, dependences))
            best.append(min(map(bytes_between, valid)))
            ours.append(bytes_between(blocks_of(steps, dependences, target)))
    optimal = sum(a <= b for a, b in zip(ours, best))
    print(f"{optimal} of {len(ours)} plans are optimal; {sum(ours) / sum(best):.3f} times the least traffic in all")
    assert len(ours) > 200
    assert optimal >= 0.9 * len(ours)
    assert sum(ours) <= 1.1 * sum(best)

"""Text for each IR."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields
from itertools import count
from typing import Any

from fuse.ir import loops
from fuse.ir.graph import Graph, Node, Repeat
from fuse.ir.ops import DType
from fuse.ir.plan import Kernel, Plan, TileLoop
from fuse.ir.program import Call, Check, Repeated
from fuse.ir.stage import Choose, Compute, Load, Number, Position, Stage, Stages


def format_type(dtype: DType, shape: Sequence[object]) -> str:
    return f"{_short(dtype)}[{', '.join(map(str, shape))}]"


def _short(dtype: DType) -> str:
    return "bool" if dtype.kind == "b" else f"{dtype.kind}{8 * dtype.itemsize}"


def _indented(lines: Iterator[str]) -> Iterator[str]:
    return ("  " + line for line in lines)


def format_graph(graph: Graph) -> str:
    common = {field.name for field in fields(Node)} | {"function", "body"}
    lines: list[str] = []
    for node in graph.nodes:
        details = [f"{f.name}={getattr(node, f.name)!s}" for f in fields(node) if f.name not in common]
        call = f"{type(node).__name__.lower()}({', '.join([*map(repr, node.args), *details])})"
        lines.append(f"{node!r}: {format_type(node.dtype, node.shape)} = {' '.join(call.split())}")
        if isinstance(node, Repeat):
            lines += _indented(iter(format_graph(node.body).splitlines()[:-1]))
    lines += [f"check {check!r}" for check in graph.checks]
    lines += [f"write {write.target!r} = {write.node!r}" for write in graph.writes]
    return "\n".join([*lines, "return " + ", ".join(repr(output.node) for output in graph.outputs)])


def _access(load: Load) -> str:
    return f"{load.buffer}[{', '.join(map(str, load.index))}]"


def _stage(stage: Stage) -> Iterator[str]:
    names: list[str] = []
    steps: list[str] = []
    for term in stage.body:
        args = [names[arg] for arg in term.args]
        match term:
            case Number():
                names.append(str(term.value))
            case Position():
                names.append(f"({term.index})")
            case Load():
                names.append(_access(term))
            case Compute() | Choose():
                op = term.op if isinstance(term, Compute) else f"choose<{term.test} >= 0>"
                names.append(f"v{len(steps)}")
                steps.append(f"{names[-1]}: {_short(term.dtype)} = {op}({', '.join(args)})")
    inner = ", ".join(f"i{number}" for number in stage.inner)
    how = "" if stage.kind == "map" else f"{stage.kind} {stage.combiner or 'in order'} over ({inner}) of "
    yield f"{_access(stage.store)} = {how}{names[-1]}   in [{', '.join(map(str, stage.shape))}]"
    yield from _indented(iter(steps))


def _step(step: Stage | Kernel | Call | Check | Repeated[Any]) -> Iterator[str]:
    match step:
        case Stage():
            yield from _stage(step)
        case Kernel():
            yield "kernel"
            yield from _indented(line for loop in step.loops for line in _tile_loop(loop))
        case Call():
            results = ", ".join(str(result or "_") for result in step.results) or "_"
            yield f"{results} = {step.name}({', '.join(str(window.buffer) for window in step.args)})"
        case Check():
            yield f"check {step.buffer}"
        case Repeated():
            yield f"repeat {step.counter} < {step.counter.trips}"
            yield from _indented(line for inner in step.steps for line in _step(inner))


def _tile_loop(loop: TileLoop) -> Iterator[str]:
    axes = ", ".join(f"{axis.number} < {axis.tiles}" for axis in loop.axes)
    yield f"{loop.role} loop over {axes or 'one tile'}"
    for buffer in sorted(loop.scratch, key=str):
        where = "registers" if buffer in loop.in_registers else "scratch"
        yield f"  {buffer}: {format_type(buffer.dtype, buffer.shape)} in {where}"
    for nest in loop.nests:
        yield "  nest " + ", ".join(f"i{k} in {start}..{stop}" for k, (start, stop) in enumerate(nest.ranges))
        yield from _indented(_indented(line for stage in nest.stages for line in _stage(stage)))


def format_steps(program: Stages | Plan) -> str:
    lines = [line for step in program.steps for line in _step(step)]
    return "\n".join([*lines, "return " + ", ".join(map(str, program.outputs))])


def format_routine(routine: loops.Routine) -> str:
    numbers = count()
    names: dict[Any, str] = defaultdict(lambda: f"v{next(numbers)}", {routine.first: "first", routine.stop: "stop"})
    names.update({value: symbol.name for symbol, value in routine.symbols.items()})

    def name(*values: loops.Value) -> str:
        return ", ".join(str(v.value.tolist()) if isinstance(v, loops.Literal) else names[v] for v in values)

    def defines(value: loops.Value) -> str:
        return f"{name(value)}: {_short(value.dtype)}{f'x{value.lanes}' if value.lanes > 1 else ''} ="

    def place(at: loops.Place) -> str:
        mask = f" where {name(at.mask)}" if at.mask else ""
        return f"{at.buffer}[{name(at.offset)}{f' {at.shift:+}' if at.shift else ''}]{mask}"

    def block(body: Sequence[loops.Instruction]) -> Iterator[str]:
        for step in body:
            match step:
                case loops.Operation():
                    yield f"{defines(step)} {step.op}({name(*step.args)})"
                case loops.Shuffle():
                    picks = "all lanes" if set(step.picks) == {0} else list(step.picks)
                    yield f"{defines(step)} shuffle({name(*step.args)}) to {picks}"
                case loops.Read():
                    yield f"{defines(step)} {place(step.place)}"
                case loops.Write():
                    streams = f", streamed if {name(step.stream.when)}" if step.stream else ""
                    yield f"{place(step.place)} = {name(step.value)}{streams}"
                case loops.Prefetch():
                    yield f"prefetch {place(step.place)}"
                case loops.Watch():
                    yield f"watch {name(step.result)}{f' where {name(step.mask)}' if step.mask else ''}"
                case loops.For():
                    bounds = f"for {name(step.counter)} in range({name(step.start, step.stop)}, {step.step})"
                    head = bounds if step.step else f"if {name(step.start)} < {name(step.stop)}"
                    carries = f" with {name(*step.carried)} = {name(*step.initial)}" if step.carried else ""
                    yield f"{name(*step.results) + ' = ' if step.results else ''}{head}{carries}:"
                    yield from _indented(block(step.body))
                    yield from [f"  yield {name(*step.yielded)}"] * bool(step.yielded)

    return "\n".join(block(routine.body))

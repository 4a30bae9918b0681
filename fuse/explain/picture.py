"""Draws the operations of a call with each kernel as a cluster; Graphviz lays them out."""

from __future__ import annotations

import re
import xml.etree.ElementTree as ET
from collections.abc import Hashable, Iterable
from typing import TYPE_CHECKING, Any

import pygraphviz

from fuse.explain.text import amount, quoted
from fuse.ir.plan import Kernel
from fuse.ir.program import Buffer, Call, all_steps
from fuse.ir.stage import Choose, Compute, Load, Number, Stage, indices, lookups

if TYPE_CHECKING:
    from fuse.explain.explanation import Explanation, Part
    from fuse.explain.kernels import KernelInfo

MAX_OPS, MAX_KERNELS = 150, 60
"""A kernel with more operations is drawn as one box, and later kernels are left out: layout takes quadratic time."""

_FONT = {"fontname": "Helvetica", "fontsize": 11}
_OPERATION = {"shape": "box", "style": "rounded,filled", "fillcolor": "white", "color": "#3b6ea5"}
_FOLD = _OPERATION | {"fillcolor": "#cfe0f3"}
_ARRAY = {"shape": "box", "style": "filled", "fillcolor": "#eeeeee", "color": "#777777"}
_NUMPY = _OPERATION | {"fillcolor": "#fde3c4", "color": "#b86e12"}
_CLUSTER = {"style": "rounded,filled", "fillcolor": "#f1f6fc", "color": "#3b6ea5", "labeljust": "l", **_FONT}


_SVG, _XLINK = "http://www.w3.org/2000/svg", "http://www.w3.org/1999/xlink"
ET.register_namespace("", _SVG)
ET.register_namespace("xlink", _XLINK)


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else "?" for c in text)


class _Picture:
    def __init__(self) -> None:
        self.graph = pygraphviz.AGraph(name="fuse", directed=True, nodesep=0.2, ranksep=0.25, bgcolor="white")
        self.graph.node_attr.update(height=0.26, width=0.3, margin="0.09,0.03", **_FONT)
        self.graph.edge_attr.update(arrowsize=0.6, color="#555555")
        self._nodes: dict[Hashable, str] = {}
        self.texts: dict[str, tuple[str, str]] = {}
        self._holders: dict[Buffer, list[str]] = {}
        """The nodes that stand for each buffer's present contents."""
        self._kernels = 0

    def node(
        self, key: Hashable, place: Any, label: str, style: dict[str, str], sources: Iterable[str], tip: str
    ) -> str:
        if key not in self._nodes:
            name = self._nodes[key] = f"n{len(self._nodes)}"
            self.texts[name] = _printable(label), _printable(tip)
            # Graphviz expands escapes, entities and HTML, so it sees only a harmless text of about the same width.
            place.add_node(name, id=name, label=re.sub(r"[^\w :,.\[\]]", "x", label), tooltip=name, **style)
        self.graph.add_edges_from((source, self._nodes[key]) for source in sources)
        return self._nodes[key]

    def draw(self, part: Part) -> None:
        kernels = iter(part.kernels)
        for step in all_steps(part.plan.steps):
            if self._kernels == MAX_KERNELS:
                self.node("rest", self.graph, "and more", _ARRAY, [], "the later kernels")
            elif isinstance(step, Kernel):
                self._kernel(part, next(kernels))
            elif isinstance(step, Call):
                sources = [node for window in step.args for node in self._read(part, window.buffer)]
                call = self.node(step, self.graph, f"NumPy: {step.name}", _NUMPY, sources, quoted(step.line))
                for buffer in filter(None, step.results):
                    self._write(part, buffer, [call])

    def _read(self, part: Part, buffer: Buffer) -> list[str]:
        return self._holders[buffer] if buffer in self._holders else self._write(part, buffer, [])

    def _write(self, part: Part, buffer: Buffer, sources: list[str]) -> list[str]:
        array = part.describe(buffer)
        self._holders[buffer] = [self.node(object(), self.graph, repr(array), _ARRAY, sources, amount(array.nbytes))]
        return self._holders[buffer]

    def _kernel(self, part: Part, info: KernelInfo) -> None:
        self._kernels += 1
        title = f"kernel {self._kernels}" + f", {info.trips:,} times" * (info.trips > 1)
        cluster = self.graph.add_subgraph(name=f"cluster{self._kernels}", label=title, tooltip=title, **_CLUSTER)
        kernel, outputs = info.kernel, {array.name for array in info.outputs}
        if len(info.ops) > MAX_OPS:
            sources = [node for b in kernel.reads if b not in kernel.writes for node in self._read(part, b)]
            tip = "\n".join(map(quoted, info.lines))
            whole = self.node(
                kernel.loops[0].nests[0], cluster, f"{len(info.ops)} operations", _OPERATION, sources, tip
            )
            self._holders.update({buffer: [whole] for buffer in kernel.writes})
        else:
            for stage in (stage for loop in kernel.loops for stage in loop.stages):
                self._stage(part, stage, cluster)
        for buffer in kernel.writes:
            if part.describe(buffer).name in outputs:
                self._write(part, buffer, self._holders[buffer])

    def _stage(self, part: Part, stage: Stage, cluster: Any) -> None:
        values: list[list[str]] = []
        tip = quoted(stage.line)
        for term in stage.body:
            loads = [term] * isinstance(term, Load) + lookups(indices(term))
            sources = [node for load in loads for node in self._read(part, load.buffer)]  # type: ignore[union-attr]
            sources += [node for place in term.args for node in values[place]]
            if isinstance(term, Compute | Choose):
                label = term.op if isinstance(term, Compute) else "join"
                numbers = [stage.body[place] for place in term.args if isinstance(stage.body[place], Number)]
                # What a kernel computes again, or at a neighbouring position, is drawn once.
                sources = [
                    self.node((cluster.name, label, *sources, *numbers), cluster, label, _OPERATION, sources, tip)
                ]
            values.append(sources)
        result = values[-1]
        if stage.combiner or not result or (len(stage.body) == 1 and stage.store.buffer.home != "temporary"):
            label = {"fold": f"{stage.combiner}.reduce", "scan": f"{stage.combiner}.accumulate"}.get(
                stage.kind, "store"
            )
            result = [self.node(stage, cluster, label.replace("dot.reduce", "dot"), _FOLD, result, tip)]
        buffer = stage.store.buffer
        is_replaced = buffer.home == "input" or any(load.buffer is buffer for load in stage.loads)
        self._holders[buffer] = result if is_replaced else [*self._holders.get(buffer, []), *result]


def svg(plan: Explanation) -> str:
    picture = _Picture()
    for part in plan.parts:
        picture.draw(part)
    if not plan.kernels:
        picture.node("none", picture.graph, f"{plan.name} has no kernel", _NUMPY, [], plan.reason or "")
    root = ET.fromstring(picture.graph.draw(format="svg", prog="dot"))
    for group in root.iterfind(f".//{{{_SVG}}}g[@class='node']"):
        label, tip = picture.texts[group.attrib["id"]]
        next(group.iter(f"{{{_SVG}}}text")).text = label
        next(group.iter(f"{{{_SVG}}}a")).set(f"{{{_XLINK}}}title", tip)
    return ET.tostring(root, "unicode")

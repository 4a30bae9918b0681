"""Which axis of each argument and result of a mapped function runs over the examples, and the loop over them."""

from collections.abc import Callable, Sequence
from typing import Any

from fuse.ir.graph import Line
from fuse.transforms.errors import TransformError
from fuse.transforms.trees import Opener, Tree, flatten


class Mapping:
    """One call of a mapped function. Its arrays may be real, or the tracer's stand-ins."""

    def __init__(self, in_axes: Any, out_axes: Any, args: Sequence[Any], kwargs: Any, opened: Opener, line: Line):
        self._out_axes, self._opened, self._line = out_axes, opened, line
        self._args, self._kwargs = list(args), dict(kwargs)
        in_axes = opened(in_axes)
        given = list(in_axes) if type(in_axes) in (tuple, list) else [in_axes] * len(args)
        if len(given) != len(args):
            raise TransformError(f"in_axes has {len(given)} entries for {len(args)} positional arguments", line)
        self.leaves: list[Any] = []
        self.axes: list[int | None] = []
        trees = []
        for arg, spec in zip([*args, *kwargs.values()], [*given, *[0] * len(kwargs)]):
            # An argument that is not mapped is passed as it is, whatever it holds.
            leaves, tree = ([arg], Tree(None)) if spec is None else flatten(arg, opened)
            self.leaves += leaves
            self.axes += self._spread(tree, spec, "in_axes")
            trees.append(tree)
        self._tree = Tree(tuple, children=tuple(trees))

    def _spread(self, tree: Tree, spec: Any, name: str) -> list[Any]:
        axes = tree.spread(spec, self._opened)
        if axes is None:
            raise TransformError(f"the containers in {name} do not match those that it is for", self._line)
        return [None if axis is None else int(axis) for axis in axes]

    def axis(self, axis: int, ndim: int, name: str) -> int:
        if not -ndim <= axis < ndim:
            raise TransformError(f"{name} names axis {axis} of an array with {ndim} axes", self._line)
        return axis % ndim

    def size(self, shape_of: Callable[[Any], Sequence[Any]], equal: Callable[[Any, Any], bool]) -> Any:
        """The number of examples. Afterwards no axis is negative."""
        lengths = []
        for k, (leaf, axis) in enumerate(zip(self.leaves, self.axes)):
            if axis is not None:
                self.axes[k] = axis = self.axis(axis, len(shape := shape_of(leaf)), "in_axes")
                lengths.append(shape[axis])
        if not lengths:
            raise TransformError("vmap needs at least one array to map over", self._line)
        if not all(equal(length, lengths[0]) for length in lengths):
            raise TransformError(f"the mapped axes have different lengths: {lengths}", self._line)
        return lengths[0]

    def call(self, function: Callable[..., Any], leaves: Sequence[Any]) -> tuple[list[Any], Tree, list[int | None]]:
        """The leaves of the function's result, their containers, and the axis for each."""
        given, count = self._tree.filled(leaves), len(self._args)
        results, tree = flatten(function(*given[:count], **dict(zip(self._kwargs, given[count:]))), self._opened)
        return results, tree, self._spread(tree, self._out_axes, "out_axes")

    def varying_result(self) -> TransformError:
        return TransformError("out_axes is None for a result that depends on the example", self._line)

    def looped(self, function: Callable[..., Any], size: int, numpy: Any) -> Any:
        """Calls the function on each example in turn. `numpy` is the module, or its stand-in."""
        if not size:
            raise TransformError("a function that vmap has to loop over needs at least one example", self._line)
        rows, trees = [], []
        for k in range(size):
            example = [a if n is None else a[(*[slice(None)] * n, k)] for a, n in zip(self.leaves, self.axes)]
            results, tree, axes = self.call(function, example)
            # A later example may reuse the memory of a result.
            rows.append([a if axis is None else numpy.array(a) for a, axis in zip(results, axes)])
            trees.append(tree)
        if any(other != tree for other in trees):
            raise TransformError("the examples give results with different containers", self._line)
        stacked = []
        for column, axis in zip(zip(*rows), axes):
            if axis is not None:
                stacked.append(numpy.stack(list(column), self.axis(axis, column[0].ndim + 1, "out_axes")))
            elif all(a is column[0] or not ((a != column[0]) & (a == a)).any() for a in map(numpy.asarray, column)):
                stacked.append(column[0])
            else:
                raise self.varying_result()
        return tree.filled(stacked)

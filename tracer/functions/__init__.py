"""NumPy's functions by family, each a short composition over the graph's few kinds of node."""

# Importing a family enters its functions in the dispatch table.
from fuse.tracer.functions import (  # noqa: F401
    creation,
    differentiable,
    elementwise,
    grids,
    indexing,
    joins,
    operators,
    placing,
    products,
    rearranging,
    reductions,
    signals,
    statistics,
    ufuncs,
    views,
)

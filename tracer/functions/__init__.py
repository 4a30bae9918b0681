"""NumPy's functions by family, each a short composition over the graph's few kinds of node."""

from fuse.tracer.functions import (
    creation,
    elementwise,
    indexing,
    joins,
    operators,
    products,
    rearranging,
    reductions,
    signals,
    statistics,
    ufuncs,
    views,
)

__all__ = [
    "creation",
    "elementwise",
    "indexing",
    "joins",
    "operators",
    "products",
    "rearranging",
    "reductions",
    "signals",
    "statistics",
    "ufuncs",
    "views",
]

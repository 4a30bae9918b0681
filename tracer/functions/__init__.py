"""NumPy's functions by family, each a short composition over the graph's few kinds of node."""

import importlib
import pkgutil

# Importing a family enters its functions in the dispatch table.
for _family in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_family.name}")

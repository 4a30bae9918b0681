"""NumPy functions by family, each a short composition of the primitives."""

"""Makes NumPy functions fast on the CPU."""

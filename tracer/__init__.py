"""Runs a NumPy function on stand-in arrays and records what it computes."""

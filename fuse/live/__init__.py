"""Live mode: Python runs the function, and compiled segments stand in for stretches of its bytecode."""

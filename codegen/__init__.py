"""Turns each kernel of a plan into vectorised machine code."""

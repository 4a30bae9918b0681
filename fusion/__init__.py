"""Turns a graph into stages and groups the stages into kernels."""

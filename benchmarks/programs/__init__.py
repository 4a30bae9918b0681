"""Whole programs written as scientists and ML engineers write NumPy, with no compiler in mind."""

from benchmarks.programs import finance, imaging, learning, numerics, physics
from benchmarks.programs.program import Program

PROGRAMS: dict[str, Program] = {
    **finance.PROGRAMS,
    **physics.PROGRAMS,
    **numerics.PROGRAMS,
    **learning.PROGRAMS,
    **imaging.PROGRAMS,
}

"""The values that scalar operations take and give."""

from typing import NamedTuple, TypeAlias

from fuse.codegen.builder import Value


class Complex(NamedTuple):
    real: Value
    imag: Value


Number: TypeAlias = Value | Complex


def parts_of(number: Number) -> list[Value]:
    return list(number) if isinstance(number, Complex) else [number]

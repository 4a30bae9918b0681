"""Cuts one function out of the LLVM text that Numba made, and says how it may be run."""

import graphlib
import re
from typing import NamedTuple

from fuse.ir.ops import USER_FUNCTION

_NAME = r'(?:"[^"]*"|[-\w$.]+)'
_ENTITY = re.compile(
    rf"^define [^@\n]*@({_NAME}).*\n(?:.*\n)*?\}}$|^declare [^@\n]*@({_NAME}).*|^@({_NAME}) = .*", re.MULTILINE
)
_NAMED_TYPE = re.compile(rf"^%{_NAME} = type .*", re.MULTILINE)
# Quoted text is matched as a whole, so that nothing inside it is taken for a name or a hint.
_GLOBAL = re.compile(rf'@({_NAME})|"[^"]*"')
_HINT = re.compile(
    r'("[^"]*")|^ *#dbg_.*|^.*@llvm\.experimental\.noalias.*|,? ![\w.]+ !\d+| #\d+| *;.*| comdat\b', re.MULTILINE
)
"""Comments, and references to the module's metadata and attribute groups."""
_LINKAGE = re.compile(rf"^(define|@{_NAME} =)(?: (?:linkonce_odr|weak_odr|internal|private|hidden|dso_local))*")

_MATH = re.compile(
    r"llvm\..*|mem(cpy|set|move|cmp)|bcmp|numba_(gamma|cpow|frexp|ldexp|nextafter)f?|"
    r"(a?(sin|cos|tan)h?|atan2|exp(2|m1)?|log(2|10|1p)?|pow|sqrt|cbrt|hypot|erfc?|[lt]gamma|fmod|remainder|ldexp|"
    r"nextafter|fabs|copysign|fmin|fmax|floor|ceil|trunc|rint|round)f?"
)
"""External functions that have no effects, and that the loader can find."""
_NEEDS_NUMBA = re.compile(r'"?(NRT_|\.const\.picklebuf|__svml|llvm\.(x86|aarch64|powi))')
"""Allocation, exceptions, and code that not every target can link."""
_FAST_MATH = re.compile(r" (fast|reassoc|nnan|ninf|arcp|contract|afn) ")
_RAW = re.compile(r"\binttoptr | asm ")

_SCALAR_LANES, _ASSUMED_TRIPS, _CALL_COST = 8, 10, 20


class Code(NamedTuple):
    text: str | None
    """A module that defines `USER_FUNCTION` and holds no address, or None if only Numba can run the function."""
    is_pure: bool = True
    cost: float = 0


def extract(module: str, root: str) -> Code:
    """The function `root` and all that it refers to, under names that are the same in every process."""
    entities = {found[found.lastindex or 0].strip('"'): found[0] for found in _ENTITY.finditer(module)}
    names, pending, parts = {root: USER_FUNCTION}, [root], []
    needs_numba = False

    def rename(found: re.Match[str]) -> str:
        if not found[1]:
            return found[0]
        name = found[1].strip('"')
        if name not in names:
            names[name] = found[1] if entities[name].startswith("declare") else f"{USER_FUNCTION}.{len(names)}"
            pending.append(name)
        return f"@{names[name]}"

    for name in pending:
        if _NEEDS_NUMBA.match(name):
            needs_numba = True
            continue
        text = _GLOBAL.sub(rename, _HINT.sub(lambda found: found[1] or "", entities[name]))
        bare = re.sub(r'"[^"]*"', "", text)
        if not _is_pure(name, bare):
            return Code(None, is_pure=False)
        # Optimising such code a second time could change its results.
        needs_numba |= bool(_FAST_MATH.search(bare))
        parts.append(_LINKAGE.sub(r"\1 internal", text))
    if needs_numba:
        return Code(None)
    return Code("\n".join([*_NAMED_TYPE.findall(module), *parts]), cost=sum(map(_cost, parts)))


def _is_pure(name: str, text: str) -> bool:
    if text.startswith("declare"):
        return bool(_MATH.fullmatch(name))
    return not _RAW.search(text) and (text.startswith("define") or (" constant " in text and " external " not in text))


def _cost(text: str) -> float:
    """In the units of `Op.cost`. Loops and calls of libraries take one lane at a time."""
    _, *blocks = re.split(rf"^({_NAME}):", text, flags=re.MULTILINE)
    successors = {label: re.findall(rf"label %({_NAME})", body) for label, body in zip(blocks[::2], blocks[1::2])}
    instructions = text.count("\n  ")
    calls = len(re.findall(r"call [^@\n]*@(?!llvm\.(?!exp|log|pow|sin|cos|tan))", text))
    try:
        graphlib.TopologicalSorter(successors).prepare()
    except graphlib.CycleError:
        return (instructions + calls * _CALL_COST) * _SCALAR_LANES * _ASSUMED_TRIPS
    return instructions + calls * _CALL_COST * _SCALAR_LANES

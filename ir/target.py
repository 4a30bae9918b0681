"""The machine that code is compiled for: every number that a cost decision uses."""

import os
import platform
from dataclasses import asdict, dataclass
from functools import cache, cached_property
from pathlib import Path

from fuse.ir.ops import DType

_V2 = "sse2 sse3 ssse3 sse4.1 sse4.2 popcnt crc32 cx16 sahf"
_V3 = f"{_V2} avx avx2 fma f16c bmi bmi2 lzcnt movbe xsave"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"
_X86_LEVELS = {"x86-64": "sse2", "x86-64-v2": _V2, "x86-64-v3": _V3, "x86-64-v4": _V4}


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]
    """All that code may use, whatever the name of the CPU suggests."""
    l1_bytes: int = 32 << 10
    l2_bytes: int = 512 << 10
    l3_bytes: int = 16 << 20
    cores: int = 2
    """Of the machine, not of the thread pool: a plan, and so its rounding, is the same at any thread count."""
    run_bytes: int = 512
    """Bytes in a row below which a tile wastes cache lines and defeats the prefetcher."""
    grain: int = 8_000
    """Nanoseconds of work that are worth a core."""

    line_bytes = 64

    @cached_property
    def description(self) -> str:
        """The same in every process, which the order of a set is not."""
        return repr({**asdict(self), "features": sorted(self.features)})

    @property
    def vector_bytes(self) -> int:
        return 64 if "avx512bw" in self.features else 32 if "avx2" in self.features else 16

    def block_lanes(self, dtype: DType) -> int:
        """How many lanes are shuffled together cheaply: those in 16 bytes, or with AVX-512 up to 16 of any size."""
        size = dtype.itemsize // 2 if dtype.kind == "c" else dtype.itemsize
        return min(16, (64 if self.vector_bytes == 64 else 16) // size)

    def has_gathers(self, dtype: DType) -> bool:
        """Whether one instruction reads scattered lanes faster than scalar loads do."""
        return self.vector_bytes == 64 and dtype.itemsize >= 4

    @property
    def registers(self) -> int:
        return 32 if self.features & {"avx512bw", "neon"} else 16

    @property
    def has_fma(self) -> bool:
        return bool(self.features & {"fma", "neon"})

    @property
    def keeps_nans(self) -> bool:
        """Whether one instruction gives a maximum or minimum that is NaN if either operand is."""
        return "neon" in self.features

    @property
    def has_fast_masks(self) -> bool:
        """Whether a masked store is as fast as a whole one."""
        return "avx512bw" in self.features

    def has_masks(self, itemsize: int) -> bool:
        """Whether a masked load or store of such elements is one instruction."""
        return "avx512bw" in self.features or ("avx2" in self.features and itemsize >= 4)

    @property
    def far_bytes(self) -> int:
        """An array this large may well have to come from memory."""
        return self.l3_bytes // 8

    def blas_thresholds(self, dtype: DType) -> list[tuple[int, int, int]]:
        """BLAS's blocking gains more than fusing from any of these: rows, other sides, and right operand's elements."""
        cached = self.l2_bytes // dtype.itemsize
        return [(64, 64, 0)] if dtype.kind == "c" else [(6, 128, 4 * cached + 1), (256, 256, cached + 1)]


AARCH64 = Target("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"}))


def _cache_bytes() -> dict[str, int]:
    """The cache sizes that Linux reports; elsewhere the defaults stand."""
    sizes = {}
    for report in Path("/sys/devices/system/cpu/cpu0/cache").glob("index*/size"):
        level, kind = ((report.parent / name).read_text().strip() for name in ("level", "type"))
        if kind != "Instruction" and level in "123":
            sizes[f"l{level}_bytes"] = int(report.read_text().strip().rstrip("K")) << 10
    return sizes


@cache
def named_target(name: str) -> Target:
    """The host (`"native"`), or the host held to a level of x86-64."""
    import llvmlite.binding as llvm

    cpu = llvm.get_host_cpu_name()
    features = frozenset(feature for feature, present in llvm.get_host_cpu_features().items() if present)
    if platform.machine() in ("arm64", "aarch64"):
        features |= {"neon"}
    if name != "native":
        runnable = [level for level, needs in _X86_LEVELS.items() if set(needs.split()) <= features]
        if name not in runnable:
            raise ValueError(f"FUSE_TARGET is {name!r}; this machine can run {', '.join(['native', *runnable])}")
        cpu, features = name, frozenset(_X86_LEVELS[name].split())
    return Target(llvm.get_process_triple(), cpu, features, cores=os.cpu_count() or 1, **_cache_bytes())


def current_target() -> Target:
    return named_target(os.environ.get("FUSE_TARGET") or "native")

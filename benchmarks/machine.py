"""Describes the machine and the software that a run's figures belong to."""

import importlib.metadata
import os
import platform
import re
from collections.abc import Sequence
from pathlib import Path

from benchmarks.engines import ENGINES
from benchmarks.process import Conditions


def describe(engines: Sequence[str], rounds: int, conditions: Conditions) -> dict[str, str]:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    distributions = dict.fromkeys(name for engine in ["numpy", *engines] for name in ENGINES[engine].distributions)
    settings = [f"{conditions.allocator} allocator", f"threads: {conditions.threads or 'default'}", f"rounds: {rounds}"]
    if target := os.environ.get("FUSE_TARGET"):
        settings.append(f"FUSE_TARGET={target}")
    return {
        "Machine": f"{_processor()}, {cores} cores, {platform.system()} {platform.machine()}",
        "Versions": ", ".join([f"Python {platform.python_version()}", *map(_version, distributions)]),
        "Settings": ", ".join(settings),
    }


def _processor() -> str:
    cpuinfo = Path("/proc/cpuinfo")
    model = re.search(r"^model name\s*: (.+)", cpuinfo.read_text(), re.MULTILINE) if cpuinfo.exists() else None
    return model[1] if model else platform.processor() or "unknown processor"


def _version(distribution: str) -> str:
    try:
        return f"{distribution} {importlib.metadata.version(distribution)}"
    except importlib.metadata.PackageNotFoundError:
        return f"{distribution} (no installed version)"

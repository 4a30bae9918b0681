"""Installs fuse in a clean environment, then checks its files, the layer-norm example and the types users see."""

import argparse
import os
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]

USER_SCRIPT = """
from typing import assert_type
import fuse

@fuse.jit
def scale(x: float, *, by: int = 2) -> float:
    return x * by

class Layer:
    @fuse.jit(strict=True)
    def name(self, x: float) -> str:
        return ""

assert_type(scale(1.0, by=3), float)
assert_type(Layer().name(1.0), str)
assert_type(scale.stats().traces, int)
assert_type(scale.explain().format_plan(), str)
scale("one")  # type: ignore[arg-type]
scale(1.0, times=3)  # type: ignore[call-arg]
"""
"""Strict mypy also fails if an ignored error is not there."""


def run(folder: Path, *command: str | Path) -> str:
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "MYPYPATH")}
    environment["FUSE_CACHE_DIR"] = str(folder / "kernels")
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(map(str, command))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


def requirement(source: str, folder: Path) -> str | Path:
    if source == "git":
        return f"git+{ROOT.as_uri()}"
    # This builds the wheel from the sdist, so a file that either lacks is missed.
    run(folder, sys.executable, "-m", "build", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl" if source == "wheel" else "*.tar.gz"))


def modules(package: Path) -> set[Path]:
    tree = os.walk(package, followlinks=True)
    return {
        Path(place, name).relative_to(package) for place, _, names in tree for name in names if name.endswith(".py")
    }


def check(source: str, folder: Path) -> None:
    venv.create(folder / "venv")
    python = folder / "venv/bin/python"
    run(folder, sys.executable, "-m", "pip", "--python", python, "install", "--no-compile", requirement(source, folder))

    (installed,) = folder.glob("venv/lib/*/site-packages/fuse")
    if difference := modules(installed) ^ modules(ROOT / "fuse"):
        sys.exit(f"the {source} and the source tree differ in {sorted(map(str, difference))}")
    if strays := [
        link.name for link in (ROOT / "fuse").iterdir() if link.is_symlink() and (installed.parent / link.name).exists()
    ]:
        sys.exit(f"the {source} installs {strays} outside fuse")

    output = run(folder, python, "-W", "error", ROOT / "examples/layer_norm.py")
    if output.count("replay mode, 1 kernel") != 2:
        sys.exit(f"the example did not run as two kernels:\n{output}")

    run(folder, sys.executable, "-m", "mypy", "--strict", "--python-executable", python, "-c", USER_SCRIPT)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--all", action="store_true", help="also install from the sdist and from the last commit")
    for source in ["wheel", "sdist", "git"] if parser.parse_args().all else ["wheel"]:
        with tempfile.TemporaryDirectory() as folder:
            check(source, Path(folder))
        print(f"{source}: installs, runs the example and shows its types")


if __name__ == "__main__":
    main()

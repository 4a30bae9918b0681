"""Times the workloads on fuse, NumPy and the installed peers, and prints a Markdown table per size."""

import argparse
import contextlib
import importlib.util
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks import harness, machine, report
from benchmarks.engines import ENGINES
from benchmarks.options import add_conditions, positive
from benchmarks.problem import SUITES, WORKLOADS, Problem
from benchmarks.process import Conditions
from benchmarks.workloads import SIZES


def main(argv: Sequence[str] | None = None) -> None:
    options = _parse(argv)
    problems = [Problem(workload, size) for size in options.sizes for workload in options.workloads]
    conditions = Conditions(options.allocator, options.threads)
    with _busy_core() if options.busy else contextlib.nullcontext():
        results = harness.run(problems, options.engines, options.rounds, conditions)
    setup = machine.describe(options.engines, options.rounds, conditions)
    setup["Settings"] += ", one core busy" * options.busy
    print(report.to_markdown(results, setup))
    if options.json:
        options.json.write_text(report.to_json(results, setup))
    if options.plot:
        from benchmarks.plot import draw

        draw(results, options.plot)


@contextlib.contextmanager
def _busy_core() -> Iterator[None]:
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as spinner:
        try:
            yield
        finally:
            spinner.kill()


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("--suite", choices=SUITES, default="reference", help="further: workloads of other shapes and sizes")
    add("--workloads", nargs="+", choices=WORKLOADS, metavar="NAME", help="instead of a suite, some of %(choices)s")
    add("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    add("--engines", nargs="+", choices=ENGINES, help="default: all that are installed")
    add("--rounds", type=positive, default=3, metavar="N", help="the best one counts (default: %(default)s)")
    add_conditions(parser)
    add("--busy", action="store_true", help="keep one core busy with another process")
    add("--json", type=output_file, metavar="FILE", help="also write every round's time, in seconds")
    add("--plot", type=output_file, metavar="FILE.png", help="also draw the speed-ups over the fastest peer")
    options = parser.parse_args(argv)

    options.workloads = options.workloads or list(SUITES[options.suite])
    options.engines = options.engines or [name for name, engine in ENGINES.items() if engine.is_installed()]
    if missing := [name for name in options.engines if not ENGINES[name].is_installed()]:
        parser.error(f"not installed: {', '.join(missing)}")
    if options.plot and not importlib.util.find_spec("matplotlib"):
        parser.error("--plot needs matplotlib")
    return options


def output_file(text: str) -> Path:
    """Checked before the run, which can take many minutes."""
    if not (path := Path(text)).parent.is_dir():
        raise argparse.ArgumentTypeError(f"no such directory: {path.parent}")
    return path


if __name__ == "__main__":
    main()

"""Times single functions and short chains against eager NumPy, and prints the worst first."""

import contextlib
import statistics
from collections.abc import Sequence

from tqdm import tqdm

from benchmarks.alternation import Comparison
from benchmarks.options import filtering_parser, positive
from benchmarks.process import Conditions, EngineError, EngineProcess
from benchmarks.report import figure
from benchmarks.sweep.case import ALLOWANCE, SIZES, Case, is_slower
from benchmarks.sweep.cases import all_cases
from benchmarks.tables import markdown, show


def main(argv: Sequence[str] | None = None) -> None:
    parser = filtering_parser("sweep", __doc__)
    parser.add_argument("--worst", type=positive, metavar="N", help="list only so many cases (default: all)")
    parser.add_argument("--list", action="store_true", help="print the names of the cases and run nothing")
    options = parser.parse_args(argv)
    cases = [case for case in all_cases() if options.only.search(case.name)]
    if not cases:
        parser.error("no case matches; --list prints their names")
    if options.list:
        print("\n".join(case.name for case in cases))
        return
    conditions = Conditions(options.allocator, options.threads)
    results, failures = {}, {}
    with contextlib.closing(EngineProcess("fuse", conditions)) as process:
        for case in (progress := tqdm(cases, unit="case", leave=False, disable=None)):
            progress.set_description(case.family)
            try:
                results[case] = process.ask("apply", Case.measure, case)
            except EngineError as error:
                failures[case.name] = str(error)
    blocks = {"Cases, worst first": _worst(results, options.worst), "Geometric means": _means(results)}
    show(conditions, blocks, failures)


def _worst(results: dict[Case, Comparison], count: int | None) -> str:
    # A poor ratio within the allowance is only the cost of a call, so it ranks below every real loss.
    ranked = sorted(results.items(), key=lambda item: (not is_slower(item[1]), item[1].speedup))
    rows = [
        [case.name, figure(r.numpy * 1e6), figure(r.fuse * 1e6), f"{r.speedup:.2f}x", "SLOWER" * is_slower(r)]
        for case, r in ranked[:count]
    ]
    return markdown(["Case", "numpy µs", "fuse µs", "vs numpy", f"by over {ALLOWANCE * 1e6:g} µs"], rows)


def _means(results: dict[Case, Comparison]) -> str:
    def row(label: str, cases: Sequence[Case]) -> list[str]:
        by_size = [[results[case].speedup for case in cases if case.size == size] for size in SIZES]
        means = [f"{statistics.geometric_mean(ratios):.2f}x" if ratios else "-" for ratios in by_size]
        return [label, *means, f"{sum(is_slower(results[case]) for case in cases)} of {len(cases)}"]

    families = dict.fromkeys(case.family for case in results)
    rows = [row(family, [case for case in results if case.family == family]) for family in families]
    return markdown(["Family", *SIZES, "slower"], [*rows, row("all", list(results))])


if __name__ == "__main__":
    main()

"""Presents a run's results as Markdown and as JSON."""

import dataclasses
import json
import statistics
import textwrap
from collections.abc import Sequence

from benchmarks.harness import Result, Results
from benchmarks.ratios import fastest_peer, speedup

Rows = dict[str, dict[str, Result]]  # by workload, then by engine


def by_size(results: Results) -> dict[str, Rows]:
    sizes: dict[str, Rows] = {}
    for problem, row in results.items():
        sizes.setdefault(problem.size, {})[problem.workload] = row
    return sizes


def to_markdown(results: Results, setup: dict[str, str]) -> str:
    blocks = [bullets(setup)]
    for size, rows in by_size(results).items():
        blocks += [f"## {size}", _table(rows), _notes(rows)]
    return "\n\n".join(blocks)


def bullets(items: dict[str, str]) -> str:
    return "\n".join(f"- {name}: {text}" for name, text in items.items())


def to_json(results: Results, setup: dict[str, str]) -> str:
    records = [
        {**problem._asdict(), "engine": engine, "seconds": result.seconds, **dataclasses.asdict(result)}
        for problem, row in results.items()
        for engine, result in row.items()
    ]
    return json.dumps({"setup": setup, "results": records}, indent=1)


def _engines(rows: Rows) -> list[str]:
    return list(next(iter(rows.values())))


def _table(rows: Rows) -> str:
    engines = _engines(rows)
    columns = [["Workload", *rows, "geometric mean", "worst"]]
    for engine in engines:
        results = [row[engine] for row in rows.values()]
        times = [result.seconds for result in results if result.seconds]
        # A mean over fewer workloads could not be compared with its neighbours.
        mean = figure(statistics.geometric_mean(times) * 1e6) if len(times) == len(rows) else "-"
        cells = [figure(result.seconds * 1e6) if result.seconds else result.status for result in results]
        columns.append([f"{engine} µs", *cells, mean, ""])
    if "fuse" in engines and len(engines) > 1:
        columns.append(["fastest peer", *(fastest_peer(row) or "-" for row in rows.values()), "", ""])
        columns.append(_ratio_column("vs fastest", [speedup(row, fastest_peer(row)) for row in rows.values()]))
        if "numpy" in engines:
            columns.append(_ratio_column("vs numpy", [speedup(row, "numpy") for row in rows.values()]))
        return align(columns)
    return align([column[:-1] for column in columns])  # without ratios there is no worst one


def _ratio_column(title: str, ratios: Sequence[float | None]) -> list[str]:
    cells = [f"{ratio:.2f}x" if ratio else "-" for ratio in ratios]
    known = [ratio for ratio in ratios if ratio]
    if not known:
        return [title, *cells, "-", "-"]
    coverage = "" if len(known) == len(ratios) else f" ({len(known)} of {len(ratios)})"
    return [title, *cells, f"{statistics.geometric_mean(known):.2f}x{coverage}", f"{min(known):.2f}x{coverage}"]


def align(columns: Sequence[Sequence[str]]) -> str:
    """A Markdown table that also reads well in a terminal: names to the left, figures to the right."""
    padded = []
    for k, column in enumerate(columns):
        width = max(map(len, column))
        title, *cells = (cell.rjust(width) if k else cell.ljust(width) for cell in column)
        padded.append([title, "-" * (width - 1) + (":" if k else "-"), *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in zip(*padded))


def _notes(rows: Rows) -> str:
    medians = []
    for engine in _engines(rows):
        times = [row[engine].first_call for row in rows.values() if row[engine].status == "ok"]
        medians.append(f"{engine} {figure(statistics.median(filter(None, times)) * 1e3) if times else '-'}")
    lines = [f"- Median first call in ms, from empty caches: {', '.join(medians)}"]
    lines += [
        f"- {engine} on {workload}, {result.status}: {textwrap.shorten(result.reason, 300)}"
        for workload, row in rows.items()
        for engine, result in row.items()
        if result.status != "ok"
    ]
    return "\n".join(lines)


def figure(value: float) -> str:
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f}"

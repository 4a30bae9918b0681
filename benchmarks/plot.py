"""Draws fuse's speed-up over the fastest peer, one panel per size."""

from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from benchmarks.harness import Results
from benchmarks.ratios import fastest_peer, speedup
from benchmarks.report import by_size


def draw(results: Results, path: Path) -> None:
    sizes = by_size(results)
    workloads = list(dict.fromkeys(problem.workload for problem in results))
    figure = Figure(figsize=(2.5 + 3.5 * len(sizes), 1.5 + 0.28 * len(workloads)), layout="constrained")
    panels = figure.subplots(1, len(sizes), sharey=True, squeeze=False)[0]
    for panel, (size, rows) in zip(panels, sizes.items()):
        ratios = [1.0]
        for workload, row in rows.items():
            peer, y = fastest_peer(row), workloads.index(workload)
            label = "no result"
            if ratio := speedup(row, peer):
                panel.barh(y, ratio - 1, left=1, color="tab:blue" if ratio >= 1 else "tab:red")
                ratios.append(ratio)
                label = f"{ratio:.{1 if ratio >= 1 else 2}f}x {peer}"
            panel.text(max(ratio or 1, 1), y, f" {label}", va="center", fontsize="small")
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set_xscale("log", base=2)
        panel.set_xlim(min(ratios) / 1.2, max(ratios) * 3)
        panel.xaxis.set_major_formatter("{x:g}x")
        panel.xaxis.set_minor_formatter(NullFormatter())
        panel.set_title(size)
    panels[0].set_yticks(range(len(workloads)), workloads)
    panels[0].set_ylim(len(workloads) - 0.4, -0.6)
    figure.supxlabel("Speed-up of fuse over the fastest peer")
    figure.savefig(path, dpi=150)

"""Compares fuse with its peers on one problem."""

from benchmarks.harness import Result


def fastest_peer(row: dict[str, Result]) -> str | None:
    times = {engine: result.seconds for engine, result in row.items() if engine != "fuse" and result.seconds}
    return min(times, key=times.__getitem__, default=None)


def speedup(row: dict[str, Result], peer: str | None) -> float | None:
    """How many times faster fuse is than the peer, if both have a time."""
    if "fuse" not in row or peer not in row:
        return None
    ours, theirs = row["fuse"].seconds, row[peer].seconds
    return theirs / ours if ours and theirs else None

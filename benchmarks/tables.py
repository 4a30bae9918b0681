"""Runs a command that prints tables in which every row is measured by itself."""

import textwrap
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from tqdm import tqdm

from benchmarks import machine, report
from benchmarks.alternation import ROUNDS
from benchmarks.options import filtering_parser
from benchmarks.process import Conditions, EngineError

Row = Callable[[Conditions], list[str]]


class Table(NamedTuple):
    title: str
    headings: list[str]
    rows: Mapping[str, Row]


def run(command: str, description: str | None, tables: Sequence[Table], argv: Sequence[str] | None) -> None:
    parser = filtering_parser(command, description)
    options = parser.parse_args(argv)
    chosen = [(table, name) for table in tables for name in table.rows if options.only.search(name)]
    if not chosen:
        parser.error(f"no match among: {', '.join(name for table in tables for name in table.rows)}")
    conditions = Conditions(options.allocator, options.threads)
    cells, failures = {}, {}
    for table, name in (progress := tqdm(chosen, unit="case", leave=False, disable=None)):
        progress.set_description(name)
        try:
            cells[name] = table.rows[name](conditions)
        except EngineError as error:
            cells[name], failures[name] = ["-"] * len(table.headings), str(error)
    blocks = {
        table.title: markdown(["Case", *table.headings], rows)
        for table in tables
        if (rows := [[name, *cells[name]] for name in table.rows if name in cells])
    }
    show(conditions, blocks, failures)


def markdown(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return report.align(list(zip(headings, *rows)))


def show(conditions: Conditions, blocks: dict[str, str], failures: dict[str, str]) -> None:
    print(report.bullets(machine.describe(["fuse"], ROUNDS, conditions)))
    if failures:
        reasons = {name: textwrap.shorten(reason, 300) for name, reason in failures.items()}
        blocks = blocks | {"Refused, failed or wrong": report.bullets(reasons)}
    for title, text in blocks.items():
        print(f"\n## {title}\n\n{text}")

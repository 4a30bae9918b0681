"""The command-line options that the benchmarks share."""

import argparse
import re


def add_conditions(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--allocator", choices=["tuned", "default"], default="tuned", help="tuned: malloc keeps freed pages")
    add("--threads", type=positive, metavar="N", help="default: each engine's own choice")


def filtering_parser(command: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog=f"python -m benchmarks.{command}", description=description)
    parser.add_argument("--only", type=regex, default="", metavar="REGEX", help="the cases with a match in their name")
    add_conditions(parser)
    return parser


def regex(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return number

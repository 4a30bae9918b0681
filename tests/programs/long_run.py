"""Runs many seeded programs in child processes, so that neither a failure nor a crash ends the run."""

import collections
import multiprocessing
import os
import random
import signal
import tempfile
import traceback

from tests.differential import TIMEOUT
from tests.programs.comparison import compare, targets

BATCH = 500
"""Programs for each child, which bounds the memory and the disk that compiled code takes."""
FAILED = "failed"


def _work(generate, seeds, cache, pipe):
    """Sends each program before running it, so that even one which kills the process can be shown."""
    os.environ["FUSE_CACHE_DIR"] = cache
    names = list(targets())
    for seed in seeds:
        signal.alarm(TIMEOUT)
        program, target = generate(random.Random(seed)), names[seed % len(names)]
        pipe.send(f"# on {target}\n{program}")
        try:
            pipe.send((compare(program, target), None))
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            pipe.send((FAILED, f"{type(error).__name__}: {error} ({place.filename}:{place.lineno})"))


def _batch(generate, seeds):
    """The verdict on each seed, up to the first that kills the process."""
    context, verdicts = multiprocessing.get_context("fork"), []
    reader, writer = context.Pipe(duplex=False)
    with tempfile.TemporaryDirectory() as cache, reader:
        child = context.Process(target=_work, args=(generate, seeds, cache, writer), daemon=True)
        child.start()
        writer.close()
        for seed in seeds:
            source, has_died = "# while it was being generated", False
            try:
                source = reader.recv()
                verdict, problem = reader.recv()
            except EOFError:
                child.join()
                verdict, problem, has_died = FAILED, f"the process ended with status {child.exitcode}", True
            verdicts.append(verdict)
            if problem:
                print(f"\n# seed {seed}: {problem}\n{source}\n", flush=True)
            if has_died:
                break
        child.join()
    return verdicts


def run_seeds(generate, seeds):
    """Prints each failing program, and returns how many programs had each verdict."""
    counts = collections.Counter()
    while (done := counts.total()) < len(seeds):
        counts.update(_batch(generate, seeds[done : done + BATCH]))
        print(f"# {counts.total()} programs run: {dict(counts)}", flush=True)
    return counts

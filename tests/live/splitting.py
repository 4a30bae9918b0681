"""Makes live mode split functions at arbitrary steps, and use every segment whether or not it pays."""

import contextlib
import random
from unittest import mock

from fuse.ir.call import Refusal
from fuse.ir.graph import Line
from fuse.jitted import Jitted
from fuse.live.routine import Routine


@contextlib.contextmanager
def split_at_random(seed, share):
    rng, start = random.Random(seed), Routine.__init__

    def start_with_breaks(routine, *args):
        start(routine, *args)
        routine.add_breaks([point for point in sorted(routine.flow.stacks) if rng.random() < share])

    with (
        mock.patch.object(Routine, "__init__", start_with_breaks),
        mock.patch.object(Jitted, "_trace", lambda *_: Refusal((), "it is being split", Line(), is_local=True)),
        mock.patch("fuse.live.routine.saving", lambda trace: 1),
    ):
        yield

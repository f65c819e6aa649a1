"""Race the training step of two local workers against that of one, on the same cores or on this machine's GPUs.

    python scripts/benchmarks/workers.py
    python scripts/benchmarks/workers.py medium --workers 4 --lanes 80

The contenders take turns, as in `run.py`. Run it on a quiet machine.
"""

from __future__ import annotations

import argparse
import statistics
import sys
from functools import partial

from contender import SHAPES, Shape, seqexp_step, time_on_request
from race import heading, race, ratio, row

from seqexp.base.machine import cpu_model, usable_cores
from seqexp.training.distributed import DistributedStep, local_strategy


def contend(shape: Shape, workers: int) -> None:
    make_step = partial(DistributedStep, local_strategy(workers)) if workers > 1 else None
    time_on_request(seqexp_step(shape, "", make_step))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", choices=SHAPES, nargs="?", default="medium")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--lanes", type=int, help="in place of the shape's own")
    parser.add_argument("--contender", type=int, help=argparse.SUPPRESS)
    options = parser.parse_args()
    shape = SHAPES[options.shape]._replace(batch=options.lanes or SHAPES[options.shape].batch)
    if options.contender:
        return contend(shape, options.contender)
    commands = {count: [sys.executable, *sys.argv, "--contender", count] for count in ("1", str(options.workers))}
    rates = race(commands, options.rounds)
    print(f"{options.shape} with {shape.batch} lanes, on {usable_cores()} cores of {cpu_model()}")
    heading("Workers", "A step", "Speed (range)")
    for count, own in rates.items():
        row(count, f"{1000 / statistics.median(own):.1f} ms", ratio(own, rates["1"]))


if __name__ == "__main__":
    main()

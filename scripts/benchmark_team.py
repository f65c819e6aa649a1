"""Race `trainer.workers=2`, on one core each, against one worker on one core.

    tests/lab/isolated.sh python scripts/benchmark_team.py medium

It also times the two with their gradients sent through sockets, as between machines, and one worker on a half and on a
tenth of the lanes. Those show what the exchange costs, and which part of a step more workers divide. The contenders
take turns, as in `benchmark.py`. It needs Linux, and two idle cores.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
from functools import partial

from benchmark_race import heading, race, ratio, row
from benchmark_worker import SHAPES, Shape, seqexp_model, seqexp_step, time_on_request

from seqexp.base.machine import cpu_model
from seqexp.training.cluster import Cluster
from seqexp.training.optim import SGD
from seqexp.training.shared_step import LeadingStep, SharedStep, follow
from seqexp.training.team import Team

CONTENDERS = {
    "one": (1, 1),
    "two": (2, 1),
    "two, through sockets": (2, 1),
    "one, on half of the lanes": (1, 2),
    "one, on a tenth": (1, 10),
}
"""The workers, and what the lanes are divided by."""


def others_step(shape: Shape, team: Team) -> SharedStep:
    return SharedStep(team, seqexp_model(shape), SGD(lr=0.01))


def contend(shape: Shape, name: str) -> None:
    workers, share = CONTENDERS[name]
    shape = shape._replace(batch=shape.batch // share)
    if name == "two, through sockets":
        del os.memfd_create
    cores, cluster = sorted(os.sched_getaffinity(0)), Cluster.local(workers)
    index = int(workers > 1 and not os.fork())  # before TensorFlow is imported
    os.sched_setaffinity(0, [cores[index]])
    if workers == 1:
        return time_on_request(seqexp_step(shape, ""))
    team = Team(Cluster(cluster.addresses, index))
    if index:
        return follow(team)
    time_on_request(seqexp_step(shape, "", partial(LeadingStep, team, partial(others_step, shape))))
    team.exchanged(None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", choices=SHAPES)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--lanes", type=int, help="in place of the shape's own")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="one must be `one`")
    parser.add_argument("--contender", help=argparse.SUPPRESS)
    options = parser.parse_args()
    shape = SHAPES[options.shape]._replace(batch=options.lanes or SHAPES[options.shape].batch)
    if options.contender:
        return contend(shape, options.contender)
    rates = race({name: [sys.executable, *sys.argv, "--contender", name] for name in options.only}, options.rounds)
    print(f"{options.shape} with {shape.batch} lanes, on {cpu_model()}")
    heading("Workers", "A step", "Speed (range)")
    for name, own in rates.items():
        row(name.capitalize(), f"{1000 / statistics.median(own):.0f} ms", ratio(own, rates["one"]))


if __name__ == "__main__":
    main()

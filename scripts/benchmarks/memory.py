"""Show that memory stays flat over a long run, and over a long sweep.

    python scripts/benchmarks/memory.py steps       # 20,000 steps of a tiny language model
    python scripts/benchmarks/memory.py trials      # a grid of 100 tiny trials

It runs the real command in this process, with a store of its own, and prints the resident memory along the way.
"""

from __future__ import annotations

import argparse
import contextlib
import sys
import tempfile
from typing import Any

import psutil
from race import heading, row

from seqexp import train
from seqexp.sweeps import job
from seqexp.training.step import TrainStep

KINDS = {
    "steps": (TrainStep, "__call__", 20_000, "trainer.max_steps={0} trainer.epochs={0} trainer.validate_steps=1000"),
    "trials": (job, "run", 100, "-m seed=range({0}) data.lines=40 trainer.epochs=1"),
}
"""What is watched, how often it is called, and the keys that have it called so often."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kind", choices=KINDS)
    parser.add_argument("--count", type=int, help="of steps or trials")
    options = parser.parse_args()
    owner, name, count, keys = KINDS[options.kind]
    function, process, sizes = getattr(owner, name), psutil.Process(), []

    def watched(*given: Any) -> Any:
        result = function(*given)
        sizes.append(process.memory_info().rss / 1e6)
        return result

    setattr(owner, name, watched)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(sys.stderr):
        try:
            train.main([*keys.format(options.count or count).split(), "+exp=smoke", "tracking.figures=false"])
        except SystemExit as ending:
            if ending.code:
                raise
    marks = sorted({max(len(sizes) * tenth // 10, 1) for tenth in (1, 2, 4, 6, 8, 10)})
    heading(f"After so many {options.kind}", *(f"{mark:,}" for mark in marks))
    row("MB", *(f"{sizes[mark - 1]:,.0f}" for mark in marks))


if __name__ == "__main__":
    main()

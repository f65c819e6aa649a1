"""Let processes take turns at a slice of work, so that a noisy machine slows them all alike."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

CONTENDER = Path(__file__).with_name("contender.py")
# seqexp has glibc keep freed memory, so its peers get the same.
ALLOCATOR = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_TOP_PAD_": str(1 << 26)}
QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "TF_ENABLE_ONEDNN_OPTS": "1"}

Rates = dict[str, list[float]]


def race(contenders: dict[str, list[str]], rounds: int) -> Rates:
    """Each contender's steps a second, round by round."""
    with ExitStack() as stack:
        workers = {}
        for name, command in contenders.items():
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
            worker = subprocess.Popen(command, env=os.environ | ALLOCATOR | QUIET, text=True, **pipes)
            workers[name] = stack.enter_context(worker)
            if worker.stdout.readline().strip() != "ready":
                sys.exit(f"{name} did not start. To see why: {' '.join(command)}")
        rates: Rates = {name: [] for name in workers}
        for _ in range(rounds):
            for name, worker in workers.items():
                print(file=worker.stdin, flush=True)
                rates[name].append(float(worker.stdout.readline()))
                time.sleep(0.05)  # its threads spin for a while after their work
        return rates


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
    if len(ratios) == 1:
        return f"{ratios[0]:.2f}"
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f}\N{EN DASH}{max(ratios):.2f})"


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")


def heading(*cells: str) -> None:
    print()
    row(*cells)
    print("|---" * len(cells) + "|")

"""The parts of `run.py` that time whole commands."""

from __future__ import annotations

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from race import CONTENDER, heading, race, ratio, row

ROOT = Path(__file__).resolve().parents[2]
RECALL_SWEEP = "-m +exp=recall cell=gru,lstm carry=stateful,stateless seed=0,1,2"
SHORT_PTB = "+exp=ptb trainer.max_steps=20 trainer.precision=float32 trainer.eval_lanes=1 tracking.figures=false"


class Timed(NamedTuple):
    seconds: float
    gigabytes: float
    metrics: dict[str, float]


def command(folder: Path | str, name: str, arguments: str, tree: Path = ROOT) -> Timed:
    """Type a command of `tree`'s seqexp in `folder`."""
    began, result = time.perf_counter(), Path(folder, "result.json")
    result.unlink(missing_ok=True)
    line = [sys.executable, "-m", f"seqexp.{name}", *arguments.split(), "hydra.run.dir=."]
    silent = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    process = subprocess.Popen(line, cwd=folder, env=os.environ | {"PYTHONPATH": str(tree)}, **silent)
    _, status, usage = os.wait4(process.pid, 0)
    if status and "window=0" not in arguments:
        sys.exit(f"This failed in {tree}: {' '.join(line)}")
    metrics = json.loads(result.read_text()).get("metrics", {}) if result.exists() else {}
    return Timed(time.perf_counter() - began, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6), metrics)


def starts(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for arguments in ("--help", "batching.window=0", "+exp=smoke"):
            times = (command(tempfile.mkdtemp(dir=folder), "train", arguments).seconds for _ in range(3))
            print(f"train {arguments}, each time in an empty folder: {', '.join(f'{taken:.2f} s' for taken in times)}")


def batchings(options: argparse.Namespace) -> None:
    rng, series = np.random.default_rng(0), np.empty(512, object)
    series[:] = [rng.standard_normal((length, 8), np.float32) for length in rng.integers(1000, 10_001, 512)]
    keys = "data=npy data.train=series.npy data.valid_share=0 data.test_share=0 trainer.epochs=1 model.hidden=128"
    keys += " cell=dynamic_gru_v2 batching.size=32 batching.window=100"
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "series.npy"), series)
        packed, lockstep = (
            command(folder, "train", f"{keys} batching={name}").metrics["speed/targets_per_second"]
            for name in ("packed", "lockstep")
        )
    print(f"packed against lockstep, real steps a second: {packed / lockstep:.2f}")


def commands(options: argparse.Namespace) -> None:
    """With `--against`, a commit takes turns with this tree. Each has a store of its own, and uses its own runs."""
    with tempfile.TemporaryDirectory() as scratch:
        folders = {ROOT: Path(scratch, "ours")}
        if options.against:
            archive, other = Path(scratch, "other.zip"), Path(scratch, "other")
            subprocess.run(["git", "archive", f"--output={archive}", options.against], cwd=ROOT, check=True)
            shutil.unpack_archive(archive, other)
            folders[other] = Path(scratch, "theirs")

        def report(title: str, ours: Sequence[float], *others: Sequence[float]) -> None:
            seconds = statistics.median(ours)
            taken = f"{seconds:.1f} s" if seconds > 1 else f"{1000 * seconds:.2f} ms"
            row(title, taken, *(ratio(ours, theirs) for theirs in others))

        def whole(title: str, name: str, arguments: str) -> None:
            rounds = [
                [command(folder, name, arguments.format(turn), tree).seconds for tree, folder in folders.items()]
                for turn in range(options.command_rounds)
            ]
            report(title, *np.transpose(rounds))

        def in_python(title: str, use: str) -> None:
            lines = {
                str(tree): ["env", "-C", str(folder), f"PYTHONPATH={tree}", sys.executable, str(CONTENDER), use, "tiny"]
                for tree, folder in folders.items()
            }
            report(title, *np.reciprocal(list(race(lines, options.rounds).values())))

        for tree, folder in folders.items():
            folder.mkdir()
            command(folder, "train", SHORT_PTB, tree)
        heading("", "Takes", *([f"As a fraction of {options.against}'s time"] if options.against else []))
        whole("`evaluate` on `+exp=ptb`", "evaluate", "run=last")
        in_python("`generate` of 100 tokens on that run, from Python", "generate")
        whole("`train +exp=sensors`", "train", "+exp=sensors")
        in_python("One step of a stream of that run", "stream")
        whole(f"`train {RECALL_SWEEP}`", "train", RECALL_SWEEP + " tracking.sweep=turn{}")

"""The part of `run.py` that times unequal lengths against equal ones, under the default keys."""

from __future__ import annotations

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import numpy as np
from race import Rates, heading, ratio, row

from seqexp.config.composing import compose
from seqexp.config.run_config import Config
from seqexp.data.dataset import Sequence
from seqexp.experiment.preparation import build_loop, prepared
from seqexp.training.loop import Loop

TARGETS = {"at each step": False, "at the end": True}


def mixes() -> dict[str, np.ndarray]:
    """Each has about 440,000 steps."""
    rng = np.random.default_rng(0)
    return {
        "equal": np.full(1000, 440),
        "log-normal": np.ceil(rng.lognormal(np.log(270), 1, 1000)).astype(int),
        "one giant": np.append(rng.integers(20, 61, 1000), 400_000),
    }


def loop_on(lengths: np.ndarray, labelled: bool, stack: ExitStack) -> Loop:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    rng = np.random.default_rng(0)
    np.save(folder / "x.npy", np.fromiter((rng.standard_normal((length, 2), np.float32) for length in lengths), object))
    np.save(folder / "y.npy", rng.integers(2, size=len(lengths)))
    keys = ["data=npy", f"data.train={folder}/x.npy", "data.valid_share=0", "data.test_share=0", "trainer.epochs=1000"]
    composed = compose("train", [*keys, f"data.labels={folder}/y.npy"] if labelled else keys)
    config = Config(composed.values, composed.choices)
    return build_loop(config, stack.enter_context(prepared(config)), "float32", {})


def epochs_of(loop: Loop) -> Callable[[], object]:
    """What trains one more epoch."""
    return partial(next, (report for report in loop.reports() if report.ends_stage))


def seconds(jobs: dict[str, Callable[[], object]], rounds: int) -> Rates:
    """Each job's time, round by round, after a round that compiles."""
    taken: Rates = {name: [] for name in jobs}
    for _ in range(1 + rounds):
        for name, job in jobs.items():
            began = time.perf_counter()
            job()
            taken[name].append(time.perf_counter() - began)
    return {name: times[1:] for name, times in taken.items()}


def scoring(loop: Loop, rounds: int) -> None:
    sequences = [Sequence(str(steps.number), steps.inputs) for steps in loop.feed.steps]
    *short, giant = sorted(sequences, key=len)
    parts = {"together": sequences, "short": short, "giant": [giant]}
    times = seconds({name: partial(loop.scorer.score, part) for name, part in parts.items()}, rounds)
    apart = np.add(times["short"], times["giant"]).tolist()
    print(f"\nScoring the giant set takes {ratio(times['together'], apart)} times as long as its two parts apart.")


def lengths(options: argparse.Namespace) -> None:
    rounds, drawn = min(options.rounds, 3), mixes()
    heading("Targets", "Lengths", "Real steps a second in training", "Against equal lengths")
    with ExitStack() as stack:
        for targets, labelled in TARGETS.items():
            loops = {name: loop_on(mix, labelled, stack) for name, mix in drawn.items()}
            times = seconds({name: epochs_of(loop) for name, loop in loops.items()}, rounds)
            rates = {name: [drawn[name].sum() / taken for taken in times[name]] for name in drawn}
            for name, own in rates.items():
                row(targets, name, f"{statistics.median(own):,.0f}", ratio(own, rates["equal"]))
        scoring(loop_on(drawn["one giant"], False, stack), rounds)

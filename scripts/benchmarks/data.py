"""Measure the speed and memory of reading arrays, batching them, and running generators.

python scripts/benchmarks/data.py
python scripts/benchmarks/data.py lanes memory
"""

from __future__ import annotations

import argparse
import gc
import itertools
import math
import statistics
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import numpy as np
import psutil

from seqexp.data import read_npy
from seqexp.data.batching.options import Batching, Lockstep, Packed
from seqexp.data.carry import Stateful
from seqexp.data.source import Source
from seqexp.data.sources.generator import Generator
from seqexp.data.sources.npy import Npy
from seqexp.tasks.auto import Auto
from seqexp.training.feed import TrainingFeed

ROUNDS = 3


def sleepers() -> Iterator[Iterator[float]]:
    def steps() -> Iterator[float]:
        for step in itertools.count():
            time.sleep(0.01)
            yield step

    return (steps() for _ in itertools.count())


def waves(length: int | None) -> Iterator[Iterator[float]]:
    return (map(math.sin, itertools.islice(itertools.count(number), length)) for number in itertools.count())


def feed(source: Source, batching: Batching) -> TrainingFeed:
    dataset = source.read("auto")
    return TrainingFeed(dataset, Auto().fitted(dataset), batching, Stateful(), seed=0)


def cpu_seconds(work: Callable[[], object]) -> float:
    gc.collect()
    begin = time.process_time()
    work()
    return time.process_time() - begin


def write_minibatches(folder: Path) -> str:
    rng = np.random.default_rng(0)
    minibatches = (rng.normal(size=(length, 32, 2)).cumsum(0) for length in rng.integers(1, 41, 10_000))
    np.save(file := folder / "minibatches.npy", np.fromiter(minibatches, object))
    return str(file)


def reading(folder: Path) -> None:
    file = write_minibatches(folder)
    contenders = {
        "np.load": lambda: np.load(file, allow_pickle=True),
        "read_npy": lambda: read_npy(file),
        "data=npy, with its splits": lambda: Npy(train=file).read("auto"),
    }
    rounds = [[cpu_seconds(work) for work in contenders.values()] for _ in range(ROUNDS)]
    for name, seconds in zip(contenders, np.median(rounds, axis=0), strict=True):
        print(f"10,000 minibatches of [1..40, 32, 2], {name}: {seconds:.2f} s of CPU")


def batching(folder: Path) -> None:
    """Against the default model's step: a GRU of 64 under AdamW, on windows of 32 steps and 32 lanes."""
    from seqexp.nn.architecture import Architecture
    from seqexp.nn.cells import GRU
    from seqexp.nn.model import Model
    from seqexp.nn.settings import ModelSettings
    from seqexp.training.optim import AdamW
    from seqexp.training.step import TrainStep

    source, count = Npy(train=write_minibatches(folder)), 500
    for kind in (Packed, Lockstep):
        training = feed(source, kind())
        model = Model(Architecture(ModelSettings(), GRU, training.task.encoding))
        step, batches, state = TrainStep(model, AdamW(lr=1e-3)), training.epoch(0), model.initial_state(32)
        step(next(batches), state, 0, 1e-3)
        times = []
        for _ in range(ROUNDS):
            begin = time.process_time()
            made = list(itertools.islice(batches, count))
            middle = time.process_time()
            for index, batch in enumerate(made):
                state = step(batch, state, index, 1e-3).state
            times.append((middle - begin, time.process_time() - middle))
        making, stepping = np.median(times, axis=0) * 1000 / count
        print(
            f"{kind.name}: a window {making:.2f} ms of CPU, its step {stepping:.2f} ms: {stepping / making:.1f} times"
        )


def lanes(_: Path) -> None:
    def first_window(size: int, workers: int | None) -> float:
        begin = time.perf_counter()
        source = Generator(train=f"{__file__}:sleepers", fit_steps=0, fit_lanes=size, workers=workers)
        with closing(feed(source, Lockstep(size=size)).epoch(0)) as batches:
            next(batches)
            return time.perf_counter() - begin

    for size, workers in ((1, None), (8, None), (8, 0)):
        seconds = statistics.median(first_window(size, workers) for _ in range(ROUNDS))
        print(f"{size} generators of 10 ms a step, data.workers={workers}: a window of 32 steps in {seconds:.2f} s")


def memory(_: Path) -> None:
    for length, workers in ((None, None), (100, None), (100, 0)):
        source = Generator(train=f"{__file__}:waves", args={"length": length}, workers=workers)
        steps, sizes, begin = 0, [], time.process_time()
        with closing(feed(source, Lockstep()).epoch(0)) as batches:
            while steps < 1_000_000:
                steps += int(next(batches).window.valid.sum())
                if steps >= 100_000:
                    sizes.append(psutil.Process().memory_info().rss / 1e6)
        print(
            f"sequences of {length or 'endless'} steps, data.workers={workers}: {sizes[0]:.1f} MB after 100,000 steps, "
            f"{sizes[-1]:.1f} MB after a million; {(time.process_time() - begin) / steps * 1e6:.1f} µs of CPU a step"
        )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (lanes, memory, reading, batching)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as scratch:
        for name in chosen:
            parts[name](Path(scratch))

"""Race seqexp's real training step against PyTorch and Keras.

    make bench                                     # everything: about a quarter of an hour on two cores
    python scripts/benchmark.py --torch-python PYTHON --shapes small --parts steps

Each contender is a process of its own. They take turns, so that a noisy machine slows them all alike. A ratio is the
median over the rounds, with its range. Run it with nothing else running.
"""

from __future__ import annotations

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from benchmark_worker import SHAPES

from seqexp.base.machine import cpu_model, has_bfloat16, usable_cores

WORKER = Path(__file__).with_name("benchmark_worker.py")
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


def ratio(ours: list[float], theirs: list[float]) -> str:
    ratios = [one / other for one, other in zip(ours, theirs, strict=True)]
    return f"{statistics.median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f})"


def steps(options: argparse.Namespace) -> None:
    for shape in options.shapes:
        names = ["seqexp", "seqexp:xla", "torch", "keras", "product"]
        names += ["seqexp:gru", "seqexp:own"] if SHAPES[shape].cell == "gru" else []
        names += ["seqexp:bfloat16", "torch:bfloat16"] if SHAPES[shape].words and has_bfloat16() else []
        pythons = {name: options.torch_python if name.startswith("torch") else sys.executable for name in names}
        rates = race({name: [pythons[name], str(WORKER), name, shape] for name in names}, options.rounds)
        ours, best = rates["seqexp"], statistics.median(rates["product"]) * SHAPES[shape].operations() / 1e9
        print(f"{shape}: {1000 / statistics.median(ours):.1f} ms a step")
        print(f"  against PyTorch {ratio(ours, rates['torch'])}, against Keras {ratio(ours, rates['keras'])}")
        print(f"  against trainer.scan=xla {ratio(ours, rates['seqexp:xla'])}")
        print(f"  share of the matrix-product rate of {best:.0f} GFLOP/s: {ratio(ours, rates['product'])}")
        if "seqexp:gru" in rates:
            print(f"  cell=gru {ratio(rates['seqexp:gru'], ours)}, a user's cell {ratio(rates['seqexp:own'], ours)}")
        if "seqexp:bfloat16" in rates:
            sides = (np.maximum(rates[name], rates[f"{name}:bfloat16"]).tolist() for name in ("seqexp", "torch"))
            print(f"  each in its best precision, against PyTorch {ratio(*sides)}")


def windows(options: argparse.Namespace) -> None:
    commands = {str(n): [sys.executable, str(WORKER), "seqexp", "series_gru", str(n)] for n in (100, 400)}
    rates = race(commands, options.rounds)
    print(f"series_gru with 4 times the window takes {ratio(rates['100'], rates['400'])} times as long")


def command(folder: str, name: str, *arguments: str) -> tuple[float, float, dict[str, float]]:
    """The seconds, the peak memory in GB and the metrics of a whole command."""
    began, result = time.perf_counter(), Path(folder, "result.json")
    result.unlink(missing_ok=True)
    line = [sys.executable, "-m", f"seqexp.{name}", *arguments, "hydra.run.dir=."]
    process = subprocess.Popen(line, cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    usage = os.wait4(process.pid, 0)[2]
    metrics = json.loads(result.read_text())["metrics"] if result.exists() else {}
    return time.perf_counter() - began, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6), metrics


def commands(options: argparse.Namespace) -> None:
    with tempfile.TemporaryDirectory() as folder:
        for arguments in ("--help", "batching.window=0", "+exp=smoke"):
            times = (command(tempfile.mkdtemp(dir=folder), "train", arguments)[0] for _ in range(3))
            print(f"train {arguments}, each time in an empty folder: {', '.join(f'{one:.2f} s' for one in times)}")
        bare = {"seqexp": [sys.executable, str(WORKER), "seqexp", "small"]}
        before = race(bare, options.rounds)["seqexp"]
        seconds, memory, metrics = command(folder, "train", "+exp=ptb", "trainer.epochs=1", "trainer.precision=float32")
        bare_speed = 400 * statistics.median(before + race(bare, options.rounds)["seqexp"])
        print(f"train +exp=ptb trainer.epochs=1: {seconds:.0f} s, at most {memory:.2f} GB")
        print(f"  its epoch runs at {metrics['speed/targets_per_second'] / bare_speed:.2f} of the bare step's speed")
        print(f"evaluate on that run: {command(folder, 'evaluate', 'run=last')[0]:.0f} s")


def batchings(options: argparse.Namespace) -> None:
    rng, series = np.random.default_rng(0), np.empty(512, object)
    series[:] = [rng.standard_normal((length, 8), np.float32) for length in rng.integers(1000, 10_001, 512)]
    keys = "data=npy data.train=series.npy data.valid_share=0 data.test_share=0 trainer.epochs=1 model.hidden=128"
    keys += " cell=dynamic_gru_v2 batching.size=32 batching.window=100"
    with tempfile.TemporaryDirectory() as folder:
        np.save(Path(folder, "series.npy"), series)
        packed, lockstep = (
            command(folder, "train", *keys.split(), f"batching={name}")[2]["speed/targets_per_second"]
            for name in ("packed", "lockstep")
        )
    print(f"packed against lockstep, real steps a second: {packed / lockstep:.2f}")


def main() -> None:
    parts = {part.__name__: part for part in (steps, windows, batchings, commands)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has torch and NumPy")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{cpu_model()}, {usable_cores()} cores, {'with' if has_bfloat16() else 'without'} bfloat16")
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()

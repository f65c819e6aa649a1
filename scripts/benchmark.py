"""Race seqexp's real training step against PyTorch and Keras, and its commands against the release.

    make bench                                     # everything: about half an hour on two cores
    python scripts/benchmark.py --torch-python PYTHON --shapes small --parts steps

Each contender is a process of its own. They take turns, so that a noisy machine slows them all alike. A ratio is the
median over the rounds, with its range. Run it with nothing else running.
"""

from __future__ import annotations

import argparse
import statistics
import sys

import numpy as np
from benchmark_commands import batchings, epochs, release, starts
from benchmark_race import WORKER, race, ratio
from benchmark_worker import SHAPES

from seqexp.base.machine import cpu_model, has_bfloat16, usable_cores


def steps(options: argparse.Namespace) -> None:
    for shape in options.shapes:
        names = ["seqexp", "seqexp:xla", "torch", "product"]
        names += ["keras"] if SHAPES[shape].cell in ("lstm", "gru") else []
        names += ["seqexp:gru", "seqexp:own"] if SHAPES[shape].cell == "gru" else []
        names += ["seqexp:bfloat16", "torch:bfloat16"] if SHAPES[shape].words and has_bfloat16() else []
        pythons = {name: options.torch_python if name.startswith("torch") else sys.executable for name in names}
        rates = race({name: [pythons[name], str(WORKER), name, shape] for name in names}, options.rounds)
        ours, best = rates["seqexp"], statistics.median(rates["product"]) * SHAPES[shape].operations() / 1e9
        print(f"{shape}: {1000 / statistics.median(ours):.1f} ms a step")
        for name, peer in {"torch": "PyTorch", "keras": "Keras", "seqexp:xla": "trainer.scan=xla"}.items():
            if name in rates:
                print(f"  against {peer} {ratio(ours, rates[name])}")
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


def main() -> None:
    parts = {part.__name__: part for part in (steps, windows, batchings, starts, epochs, release)}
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

"""Race seqexp's real training step against PyTorch, and time its commands. It prints Markdown.

    make bench                                     # half an hour on two cores
    python scripts/benchmarks/run.py --torch-python PYTHON --parts steps --shapes small --peers torch keras seqexp:xla

Each contender is a process of its own. They take turns, so that a noisy machine slows them all alike. A ratio is the
median over the rounds, with its range. Run it with nothing else running.
"""

from __future__ import annotations

import argparse
import statistics
import sys
import tempfile

import numpy as np
from commands import batchings, commands, starts
from contender import SHAPES
from layers import CELLS, growth, layers
from lengths import lengths
from race import CONTENDER, heading, race, ratio, row

from seqexp.base.machine import cpu_model, has_bfloat16, usable_cores

PEERS = {
    "torch": "PyTorch",
    "keras": "Keras",
    "seqexp:xla": "`trainer.scan=xla`",
    "seqexp:own": "a user's GRU",
    "product": "side square product of as many operations",
}
WITH_EPOCHS = ("tiny", "deep", "series_lstm", "series_gru")


def steps(options: argparse.Namespace) -> None:
    in_bfloat16 = has_bfloat16() and "torch" in options.peers
    further = ["The real command, against the step"]
    if in_bfloat16:
        further.append("Each in its best precision")
    heading("Shape", "A step", *(f"Against {PEERS[name]}" for name in options.peers), *further)
    for name in options.shapes:
        shape = SHAPES[name]
        suits = {"keras": shape.cell in ("lstm", "gru"), "seqexp:own": shape.cell == "gru"}
        names = ["seqexp", *(peer for peer in options.peers if suits.get(peer, True))]
        if name in WITH_EPOCHS:
            names.append("command")
        if shape.words and in_bfloat16:
            names += ["seqexp:bfloat16", "torch:bfloat16"]
        with tempfile.TemporaryDirectory() as folder:
            lines = {}
            for contender in names:
                python = options.torch_python if contender.startswith("torch") else sys.executable
                argument = f"command:{folder}" if contender == "command" else contender
                lines[contender] = [python, str(CONTENDER), argument, name]
            rates = race(lines, options.rounds)
        ours = rates["seqexp"]
        cells = [ratio(ours, rates[peer]) if peer in rates else "" for peer in options.peers]
        cells.append(ratio(rates["command"], ours) if "command" in rates else "")
        if "seqexp:bfloat16" in rates:
            cells.append(ratio(*(np.maximum(rates[side], rates[f"{side}:bfloat16"]) for side in ("seqexp", "torch"))))
        row(f"`{name}`", f"{1000 / statistics.median(ours):.1f} ms", *cells)


def windows(options: argparse.Namespace) -> None:
    commands = {str(n): [sys.executable, str(CONTENDER), "seqexp", "series_gru", str(n)] for n in (100, 400)}
    rates = race(commands, options.rounds)
    print(f"series_gru with 4 times the window takes {ratio(rates['100'], rates['400'])} times as long")


def main() -> None:
    parts = {part.__name__: part for part in (steps, commands, windows, batchings, starts, lengths, layers, growth)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has torch and transformers")
    parser.add_argument("--shapes", nargs="+", choices=SHAPES, default=list(SHAPES))
    parser.add_argument(
        "--parts", nargs="+", choices=parts, default=["steps", "commands", "lengths", "layers", "growth"]
    )
    parser.add_argument("--cells", nargs="+", default=CELLS, help="for layers and growth; your own as module.Class")
    parser.add_argument("--peers", nargs="+", choices=PEERS, default=["torch"])
    parser.add_argument("--command-rounds", type=int, default=2, help="for whole commands")
    parser.add_argument("--against", metavar="COMMIT", help="also time that commit's commands, in turns")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    sys.stdout.reconfigure(line_buffering=True)
    print(f"{cpu_model()}, {usable_cores()} cores, {'with' if has_bfloat16() else 'without'} bfloat16")
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()

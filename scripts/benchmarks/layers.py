"""Race the cells that have a window form against transformers' layers, and against their own step form.

    python scripts/benchmarks/run.py --torch-python PYTHON --parts layers growth

The model is two residual layers of 256 with 4 heads, on 16 lanes of 128 bytes, under AdamW. Each contender has one
thread, and is timed in CPU time. As a script, this file is one contender: `layers.py FORM CELL`.
"""

from __future__ import annotations

import argparse
import os
import resource
import statistics
import subprocess
import sys
import time
import timeit
from collections.abc import Callable
from functools import partial
from itertools import count

import numpy as np
from contender import slices
from race import heading, race, ratio, row

BYTES, WIDTH, HEADS, LAYERS, LANES, WINDOW = 256, 256, 4, 2, 16, 128
WINDOWS = (128, 640, 1280)
CELLS = ("gated_delta", "mamba2", "gla", "mlstm", "rg_lru", "attention")
WITH_PEER = ("gated_delta", "mamba2")
ONE_THREAD = dict.fromkeys(("TF_NUM_INTRAOP_THREADS", "TF_NUM_INTEROP_THREADS", "OMP_NUM_THREADS"), "1")


def layers(options: argparse.Namespace) -> None:
    heading("Cell", "Tokens a second", "Against transformers", "Against its step form")
    for cell in options.cells:
        commands = {form: [sys.executable, __file__, form, cell] for form in ("window", "step")}
        if cell in WITH_PEER:
            commands["transformers"] = [options.torch_python, __file__, "transformers", cell]
        rates = race(commands, options.rounds)
        ratios = [ratio(rates["window"], rates[form]) if form in rates else "" for form in ("transformers", "step")]
        row(f"`{cell}`", f"{statistics.median(rates['window']) * LANES * WINDOW:,.0f}", *ratios)


def growth(options: argparse.Namespace) -> None:
    heading("Cell", *(f"A window of {window:,}" for window in WINDOWS))
    for cell in options.cells:
        subprocess.run([sys.executable, __file__, "growth", cell], check=True)


def print_growth(cell: str) -> None:
    """A step's time and the process's peak memory, for each window."""
    step, peaks = seqexp_step(cell), []
    for window in WINDOWS:
        step(window)
        peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)
    rounds = [[timeit.timeit(partial(step, n), timer=time.process_time, number=1) for n in WINDOWS] for _ in range(3)]
    times = np.median(rounds, 0)
    row(f"`{cell}`", *(f"{1000 * seconds:,.0f} ms, {peak:,.0f} MB" for seconds, peak in zip(times, peaks, strict=True)))


def tokens(window: int) -> np.ndarray:
    """The inputs and the targets, each [T,B]."""
    return np.random.default_rng(0).integers(0, BYTES, (2, window, LANES))


def seqexp_step(cell: str, by_steps: bool = False) -> Callable[..., None]:
    """The trainer's own step. `cell` is an option of `cell`, or a class as in `module.Class`."""
    from pkgutil import resolve_name

    from seqexp.config.defaults import option_values
    from seqexp.data.encoding import Encoding
    from seqexp.data.vocabulary import Vocabulary
    from seqexp.data.window import Batch, Window
    from seqexp.nn import Cell
    from seqexp.nn.architecture import Architecture
    from seqexp.nn.blocks import Residual
    from seqexp.nn.model import Model
    from seqexp.nn.settings import ModelSettings
    from seqexp.training.optim import AdamW
    from seqexp.training.step import TrainStep

    kind = resolve_name(cell if "." in cell else option_values("cell", cell)["_target_"])
    if by_steps:
        kind = type(kind.__name__, (kind,), {"window": Cell.window})
    vocabulary = Vocabulary(tuple(map(str, range(BYTES))), "word")
    encoding = Encoding(task="next_token", predicts="tokens", vocabulary=vocabulary)
    settings, block = ModelSettings(hidden=WIDTH, layers=LAYERS), partial(Residual, norm="rms")
    model = Model(Architecture(settings, partial(kind, heads=HEADS), encoding, make_block=block))
    train = TrainStep(model, AdamW(lr=1e-3, weight_decay=0.01, clip=5.0))
    state, steps = model.initial_state(LANES), count()

    def step(window: int = WINDOW) -> None:
        nonlocal state
        yes = np.ones((window, LANES), bool)
        batch = Batch(Window(*tokens(window).astype(np.int32), yes, yes, ~yes, ~yes, yes * 0, yes * 0), ~yes)
        state = train(batch, state, next(steps), 1e-3).state

    return step


def transformers_step(cell: str, chunk: int = 32) -> Callable[[], float]:
    """The same model around transformers' layer. It carries no state between windows, and has no resets."""
    import torch
    from torch import nn
    from transformers_layers import gated_delta, mamba2

    make = {"gated_delta": gated_delta, "mamba2": partial(mamba2, chunk=chunk)}[cell]
    keywords = {"chunk_size": chunk} if cell == "gated_delta" else {}
    mixers = [make(WIDTH, HEADS) for _ in range(LAYERS)]
    *norms, last_norm = (nn.RMSNorm(WIDTH) for _ in range(LAYERS + 1))
    embed, head = nn.Embedding(BYTES, WIDTH), nn.Linear(WIDTH, BYTES)
    weights = list(nn.ModuleList([embed, *norms, *mixers, last_norm, head]).parameters())
    optimizer = torch.optim.AdamW(weights, lr=1e-3, fused=True)
    inputs, targets = torch.from_numpy(tokens(WINDOW).swapaxes(1, 2).copy())

    def step() -> float:
        hidden = embed(inputs)
        for norm, mixer in zip(norms, mixers, strict=True):
            hidden = hidden + mixer(norm(hidden), **keywords)
        loss = nn.functional.cross_entropy(head(last_norm(hidden)).flatten(0, 1), targets.flatten())
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(weights, 5.0)
        optimizer.step()
        return loss.item()

    torch.set_flush_denormal(True)  # as TensorFlow does
    return step


def main() -> None:
    os.environ.update(ONE_THREAD)
    form, cell = sys.argv[1:]
    if form == "growth":
        return print_growth(cell)
    step = transformers_step(cell) if form == "transformers" else seqexp_step(cell, by_steps=form == "step")
    for _ in slices(2, time.process_time):
        step()


if __name__ == "__main__":
    main()

"""`format=ascend train_steps=N`: the windows, the settings and the script with which the NPU goes on training."""

from __future__ import annotations

import json
from collections.abc import Generator
from contextlib import closing
from dataclasses import asdict
from importlib.resources import files
from itertools import count, islice
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.base.messages import log
from seqexp.base.progress import tracked
from seqexp.data.encoding import check_inputs
from seqexp.errors import UserError
from seqexp.nn.head import Head
from seqexp.nn.heads import Classes, Labels, Point
from seqexp.nn.model import Model
from seqexp.runs.saved import Saved
from seqexp.training.feed import TrainingBatch, TrainingFeed
from seqexp.training.optim import SGD, AdamW
from seqexp.training.step import TrainStep, count_targets

WINDOWS, SETTINGS, SCRIPT = FILES = ("windows.npy", "training.json", "train_on_ascend.py")
_COMPARED_STEPS = 5
"""Few, for at a high learning rate rounding alone can part two sound trainings by 1e-4 within 15 steps."""
_OPTIMIZERS = {SGD: "sgd", AdamW: "adamw"}


def check_supported(saved: Saved) -> None:
    """Name all of the run's training that the script cannot follow. Its model is known to be one that exports."""
    config, optim = saved.config, saved.config.optim
    head = config.architecture(saved.task).head
    parts = {
        f"any optim but sgd and adamw ({config.values['optim']['_target_']})": type(optim) not in _OPTIMIZERS,
        "optim.schedule=plateau": optim.schedule == "plateau",
        "optim.average": optim.average,
        "optim.groups": optim.groups,
        "optim.frozen": optim.frozen,
        "trainer.accumulate": config.trainer.accumulate > 1,
        "batching.stride": config.batching.new_steps < config.batching.window,
        "model.sampled_words": config.model.sampled_words,
        "head.smoothing": getattr(head, "smoothing", None),
    }
    if found := [name for name, used in parts.items() if used]:
        raise UserError(
            f"The training script for Ascend cannot follow {', '.join(found)}, which {saved.name} has. Train a step "
            f"without, from init_from={saved.run.id}, and export that run. For inference alone, leave out train_steps."
        )


def write(saved: Saved, folder: Path, steps: int) -> None:
    """Write the first `steps` that `init_from` this run would take, under a schedule of that length."""
    config = saved.config
    model = Model(saved.model.architecture)
    model.set_weights(saved.weights)
    step = TrainStep(model, config.optim, config.keys.seed)
    state, losses = {}, []
    with (folder / WINDOWS).open("wb") as file, closing(_batches(saved)) as batches:
        for number, (epoch, batch) in enumerate(tracked(islice(batches, steps), "Writing windows", steps)):
            learning_rate = config.optim.rate(number, epoch, 0, steps)
            record = _record(batch, learning_rate)
            if not number:
                state = model.initial_state(batch.window.valid.shape[1])
                header = {"descr": record.dtype.descr, "fortran_order": False, "shape": (steps,)}
                np.lib.format.write_array_header_1_0(file, header)
            file.write(record.tobytes())
            if number < _COMPARED_STEPS:
                state, sums, _ = step(batch, state, number, learning_rate)
                losses.append(float(sums.get("loss", 0)) / max(count_targets([batch]), 1))
    settings = {
        "seed": config.keys.seed,
        "optimizer": _OPTIMIZERS[type(config.optim)],
        "optim": asdict(config.optim),
        "model": asdict(config.model),
        "loss": _loss(model.head),
        "class_weights": model.head.loss_weights().tolist() if isinstance(model.head, Classes | Labels) else None,
        "drawn_as": vars(model.cells["layer0"])["gate_order"],
        "learned_initial": model.architecture.learned_initial,
        "losses": losses,
        "encoding": saved.encoding.to_json(),
    }
    (folder / SETTINGS).write_text(json.dumps(settings, indent=1) + "\n")
    (folder / SCRIPT).write_bytes(files("seqexp.formats").joinpath(SCRIPT).read_bytes())
    log.info(f"{WINDOWS} holds the run's training data: {steps:,} windows, which reach into epoch {epoch + 1}.")


def _batches(saved: Saved) -> Generator[tuple[int, TrainingBatch]]:
    """The run's training batches, each with its epoch, without end."""
    config = saved.config
    dataset = config.read(encoding=saved.encoding)
    try:
        check_inputs(saved.encoding, dataset)
        saved.check_unchanged(dataset, "train")
        feed = TrainingFeed(dataset, saved.task, config.batching, config.carry, config.keys.seed)
        for epoch in count():
            targets = 0
            with closing(feed.epoch(epoch)) as batches:
                for batch in batches:
                    targets += count_targets([batch])
                    yield epoch, batch
            if not targets:
                raise feed.nothing_scored()
    finally:
        if dataset.stream:
            dataset.stream.close()


def _record(batch: TrainingBatch, learning_rate: float) -> np.ndarray:
    """One step's arrays, with zeros for the inputs on padding and for the targets that are not scored."""
    window = batch.window
    arrays: dict[str, Any] = {"valid": window.valid, "scored": window.scored, "resets": batch.resets}
    for name, mask in (("inputs", window.valid), ("targets", window.scored)):
        values = getattr(window, name)
        kind = np.float32 if values.dtype.kind == "f" else np.int32
        arrays[name] = np.where(mask if values.ndim == 2 else mask[..., None], values, 0).astype(kind)
    arrays["rate"] = np.float32(learning_rate)
    return np.array(tuple(arrays.values()), [(name, array.dtype, array.shape) for name, array in arrays.items()])


def _loss(head: Head) -> str:
    if isinstance(head, Point):
        return head.loss
    return "labels" if isinstance(head, Labels) else "cross_entropy"

"""All that comes before a run's first step. A mistake found here leaves no run behind."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqexp.backend import device
from seqexp.base.messages import log
from seqexp.config.run_config import Config
from seqexp.data.batching.auto import Auto
from seqexp.data.batching.options import Batching
from seqexp.data.carry import Stateful
from seqexp.data.dataset import SPLITS, Dataset, checksum
from seqexp.data.encoding import Encoding, check_inputs
from seqexp.data.labels import class_key
from seqexp.data.summary import decision_notes, window_warnings
from seqexp.errors import UserError
from seqexp.experiment.pretrained import take_language_model, take_vectors, with_further_words
from seqexp.experiment.workers import Workers, check_lanes, training_step
from seqexp.formats.vendor_weights import names_a_file, read_model
from seqexp.nn.architecture import Architecture
from seqexp.nn.model import Model
from seqexp.runs.checksums import UNREAD
from seqexp.runs.saved import Saved, shape_mismatch
from seqexp.tasks.task import Task
from seqexp.training.checkpoint import Arrays
from seqexp.training.feed import TrainingFeed
from seqexp.training.loop import Loop
from seqexp.training.machine import check_memory
from seqexp.training.scoring import Scorer


@dataclass(frozen=True)
class Prepared:
    """A run's data, read and checked, and ready to train on."""

    dataset: Dataset
    task: Task
    feed: TrainingFeed
    checksums: dict[str, str]
    architecture: Architecture
    config: Config
    """With what the source decided, and the widths that `model.parameters` chose."""

    @property
    def refits(self) -> bool:
        """Whether `trainer.refit` applies. A generator's data cannot be joined, and a plateau needs validation."""
        return bool(self.config.trainer.refit) and not self.dataset.stream and self.config.optim.schedule != "plateau"


@contextmanager
def prepared(
    config: Config, encoding: Encoding | None = None, given: Mapping[str, Any] | None = None, sized: bool = False
) -> Iterator[Prepared]:
    """Read and check the data, without TensorFlow. `encoding` is that of the run that this one goes on from.

    `sized`: the run is resumed, so `model.parameters` has chosen the widths already, and no doubt refuses it.
    """
    dataset = config.begin_reading(given, encoding)
    if encoding is None and (wider := with_further_words(config, dataset)):
        dataset = config.begin_reading(given, wider)
    config = config.with_decisions(dataset)
    try:
        with _logging_notes(dataset):
            checksums = {name: checksum(split) for name, split in dataset.splits.items()}
            dataset.warnings += _unlike_the_repeated_run(config, checksums, SPLITS - dataset.pending.keys())
            task = config.task.fitted(dataset) if encoding is None else _adopt(encoding, dataset, config)
            data = replace(checked(config, dataset, task, sized), checksums=checksums)
        yield data
    finally:
        if dataset.stream:
            dataset.stream.close()


def receive(data: Prepared, name: str, for_the_first_time: bool) -> None:
    """Wait for a pending split, and check it as the others were."""
    dataset = data.dataset
    dataset.wait_for(name)
    again = data.config.without_repeats(replace(dataset, notes=[], warnings=[], doubts=[]), {name: None})
    if again.doubts and for_the_first_time and not data.config.keys.rerun:
        raise UserError("\n".join(again.doubts))
    data.task.check(again)
    _check_targets(again, data.task)
    again.warnings += _unlike_the_repeated_run(data.config, {name: checksum(dataset.splits[name])}, [name])
    for warning in again.warnings:
        if warning not in dataset.warnings:
            dataset.warnings.append(warning)
            log.warning(warning)


def _unlike_the_repeated_run(config: Config, checksums: dict[str, str], names: Iterable[str]) -> list[str]:
    expected = config.expected_checksums
    changed = sorted(name for name in names if expected.get(name, UNREAD) not in (UNREAD, checksums.get(name)))
    return [f"The {' and '.join(changed)} data is not that of run {config.keys.rerun}."] if changed else []


def checked(config: Config, dataset: Dataset, task: Task, sized: bool = False) -> Prepared:
    """Refuse what cannot be trained, and add to the data's warnings. `describe` foresees all that is refused here."""
    task.check(dataset)
    if dataset.doubts and not (sized or config.keys.rerun):
        raise UserError("\n".join(dataset.doubts))
    config = config if sized else config.sized(task)
    architecture = config.architecture(task)
    _note_size(architecture, dataset)
    dataset.notes += architecture.head.notes()
    if not sized and not config.trainer.objective and _lacks_rare_class(dataset, task, architecture):
        config = config.changed({"trainer.objective": "loss"})
        dataset.notes.append(
            "The valid split holds only one class, so the weights are chosen by trainer.objective=loss."
        )
    feed = training_feed(config, dataset, task, architecture, config.batching)
    if config.values["trainer"]["epochs"] == "auto":
        config = config.changed({"trainer.epochs": _enough_epochs(feed, config.trainer.accumulate)})
    check_lanes(config.trainer.workers, feed.batching.size)
    _check_splits(config, dataset)
    _check_targets(dataset, task)
    dataset.warnings += window_warnings(dataset, task.encoding, feed.batching.window)
    return Prepared(dataset, task, feed, {}, architecture, config)


def _enough_epochs(feed: TrainingFeed, accumulate: int) -> int:
    """Little data needs many passes to make enough updates, and much data only a few."""
    windows = feed.count(0)
    if windows is None:
        raise UserError("trainer.epochs=auto counts an epoch's updates, and a generator's are unknown. Give a number.")
    updates = 1_000 if feed.task.encoding.last_only else 2_500
    return min(max(math.ceil(updates * accumulate / windows), 3), 30)


def training_feed(
    config: Config, dataset: Dataset, task: Task, architecture: Architecture, batching: Batching
) -> TrainingFeed:
    """The windows of the training split, as the model can take them."""
    if not architecture.causal:
        block = architecture.block_name
        if type(config.carry) is not Stateful:
            raise UserError(f"{block} reads each sequence whole, so there is no state to reset. Use carry=stateful.")
        batching = config.batching.uncut(dataset, block)
    elif task.encoding.last_only and isinstance(batching, Auto) and type(config.carry) is Stateful:
        batching = batching.for_last_steps(dataset)
    check_memory(architecture, batching, config.optim)
    return TrainingFeed(dataset, task, batching, config.carry, config.keys.seed)


@contextmanager
def _logging_notes(dataset: Dataset) -> Iterator[None]:
    """Log the data's notes and warnings at the end, with those added inside, and before any refusal."""
    try:
        yield
    finally:
        for note in decision_notes(dataset) + dataset.notes:
            log.info(note)
        for warning in dataset.warnings:
            log.warning(warning)


def _lacks_rare_class(dataset: Dataset, task: Task, architecture: Architecture) -> bool:
    """Whether validation has one class only. Its balanced accuracy would choose a model that finds no other."""
    if not dataset.valid or task.objective(architecture.head) != "balanced_accuracy":
        return False
    found: set[float] = set()
    for window in task.scoring_windows(dataset.valid, size=32):
        targets = window.scored_targets
        found.update(np.unique(targets[~np.isnan(targets)]).tolist())
        if len(found) > 1:
            return False
    return True


def _note_size(architecture: Architecture, dataset: Dataset) -> None:
    if wanted := architecture.settings.parameters:
        hidden = str(architecture.settings.hidden).replace(" ", "")
        count = architecture.parameters
        dataset.notes.append(f"model.parameters={wanted} chose model.hidden={hidden}.")
        if abs(count - wanted) > 0.1 * wanted:
            dataset.warnings.append(f"No width gives {wanted:,} parameters: the nearest has {count:,}. Ask for more.")


def _adopt(encoding: Encoding, dataset: Dataset, config: Config) -> Task:
    """Have `dataset` read as an earlier run read its own: stored weights mean nothing under another encoding."""
    own = config.task.fit(dataset)
    check_inputs(encoding, dataset)
    if encoding.predicts == "tokens" and own.predicts != "tokens":  # a language model lends only its tokens
        return config.task.with_encoding(own)
    for name in ("task", "targets", "horizon", "predicts", "known"):
        theirs, ours = getattr(encoding, name), getattr(own, name)
        if theirs != ours:
            raise UserError(f"The stored run has the {name} {theirs}, and this one {ours}. They must be the same.")
    stored = config.task.with_encoding(encoding).choices
    for key, ours in config.task.with_encoding(own).choices.items():
        asked = getattr(config.task, key.removeprefix("task."), None) not in ("auto", None)
        if asked and stored[key] != ours:
            raise UserError(f"The stored run has {stored[key]} as {key}, and this one {ours}. They must be the same.")
    found = dict(zip(map(class_key, own.classes), own.counts, strict=False))
    counts = tuple(found.get(class_key(name), 0) for name in encoding.classes) or own.counts
    return config.task.with_encoding(replace(encoding, last_only=own.last_only, counts=counts))


def first_weights(config: Config) -> tuple[Encoding | None, Arrays]:
    """What `init_from` names, if anything."""
    if not config.keys.init_from:
        return None, {}
    if names_a_file(config.keys.init_from):
        return read_model(config.keys.init_from, config.values["cell"], len(config.model.widths))
    saved = Saved.open(config.keys.init_from, config.tracking, config.keys.trust, key="init_from")
    return saved.encoding, saved.weights


def build_loop(
    config: Config,
    data: Prepared,
    precision: str,
    weights: Arrays | None,
    scan: str = "auto",
    workers: Workers | None = None,
) -> Loop:
    """Build the model, its training step and the loop. It imports TensorFlow, so check the config first.

    `weights` are those of `first_weights`, or None where a checkpoint is about to replace them all.
    """
    batching = config.batching
    current = device.current()
    if current.is_gpu:
        check_memory(data.architecture, batching, config.optim, current)
    model = Model(data.architecture, config.keys.seed)
    if weights and "spelling" in model.weights.keys() - weights.keys():
        take_language_model(model, weights, str(config.keys.init_from))
    elif weights:
        _initialise(model, weights, str(config.keys.init_from))
    elif weights is not None and config.model.vectors:
        take_vectors(model, config.model.vectors)
    step = training_step(config, model, precision, scan, workers)
    scorer = Scorer(
        model, data.task, config.carry, batching.window, batching.size, config.trainer.eval_lanes, scan=step.scan
    )
    return Loop(step, data.feed, scorer, data.dataset, config.trainer)


def _initialise(model: Model, weights: Arrays, init_from: str) -> None:
    """A stored run must have every weight. A vendor's file may lack some."""
    initial = model.get_weights()
    lacking = [name for name in initial if name not in weights] if names_a_file(init_from) else []
    weights = weights | {name: initial[name] for name in lacking}
    if problem := shape_mismatch({name: weight.shape for name, weight in initial.items()}, weights):
        raise UserError(f"init_from={init_from}: {problem}. Give the cell and model keys that it had.")
    model.set_weights(weights)
    if lacking:
        log.warning(f"init_from lacks some weights. These keep their initial values: {', '.join(lacking)}.")


def _check_splits(config: Config, dataset: Dataset) -> None:
    needs_validation = {
        "trainer.patience": config.trainer.patience and not config.trainer.validations,
        "trainer.validate_steps": config.trainer.validate_steps,
        "optim.schedule=plateau": config.optim.schedule == "plateau",
    }
    for key, wanted in needs_validation.items():
        if wanted and not (dataset.valid or "valid" in dataset.pending):
            raise UserError(f"{key} needs validation data, and there is none. Give data.valid, or leave the key out.")
    if config.trainer.refit is True and config.optim.schedule == "plateau":
        raise UserError(
            "trainer.refit trains without validation, which optim.schedule=plateau follows. Change one of the two."
        )
    if config.trainer.refit is True and dataset.stream:
        dataset.notes.append("A generator's run is not refitted: trainer.refit joins data that is held in memory.")


def _check_targets(dataset: Dataset, task: Task) -> None:
    for name, split in dataset.splits.items():
        if name != "train" and not any(window.scored.any() for window in task.scoring_windows(split, size=32)):
            raise UserError(
                f"The {name} split has no target: its sequences are too short, or their labels are missing. "
                f"Give another data.{name}, or go without (for files, with data.{name}_share=0)."
            )

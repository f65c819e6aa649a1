"""All that comes before a run's first step. A mistake found here leaves no run behind."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from seqexp.backend import device
from seqexp.base.messages import log
from seqexp.config.run_config import Config
from seqexp.data.batching.options import Batching
from seqexp.data.carry import Stateful
from seqexp.data.dataset import Dataset, checksum
from seqexp.data.encoding import Encoding, class_key
from seqexp.data.encoding_kinds import ForecastEncoding
from seqexp.data.summary import check_targets, window_warnings
from seqexp.data.tasks import Auto, NextToken
from seqexp.errors import UserError
from seqexp.experiment.workers import Workers, check_lanes, training_step
from seqexp.formats.vendor_weights import names_a_file, read_model
from seqexp.nn.architecture import Architecture
from seqexp.nn.model import Model
from seqexp.runs.saved import Saved, misfit
from seqexp.training.checkpoint import Arrays
from seqexp.training.feed import TrainingFeed, evaluation_batches
from seqexp.training.loop import Loop
from seqexp.training.machine import check_memory
from seqexp.training.scoring import Scorer


@dataclass(frozen=True)
class Prepared:
    """A run's data, read and checked, and ready to train on."""

    dataset: Dataset
    encoding: Encoding
    feed: TrainingFeed
    checksums: dict[str, str]
    architecture: Architecture
    config: Config
    """With the widths that `model.parameters` chose."""


@contextmanager
def prepared(
    config: Config, encoding: Encoding | None = None, given: Mapping[str, Any] | None = None, sized: bool = False
) -> Iterator[Prepared]:
    """Read and check the data, without TensorFlow. `encoding` is that of the run that this one goes on from.

    `sized`: `model.parameters` has chosen the widths already.
    """
    dataset = config.read(given, encoding)
    try:
        with _telling(dataset):
            checksums = {name: checksum(split) for name, split in dataset.splits.items()}
            if other := [name for name, one in config.expected_checksums.items() if checksums.get(name) != one]:
                dataset.warnings.append(f"The {' and '.join(other)} data is not that of run {config.keys.rerun}.")
            _check_task(config, dataset)
            encoding = config.task.fit(dataset) if encoding is None else _adopt(encoding, dataset, config)
            data = replace(checked(config, dataset, encoding, sized), checksums=checksums)
        yield data
    finally:
        if dataset.stream:
            dataset.stream.close()


def checked(config: Config, dataset: Dataset, encoding: Encoding, sized: bool = False) -> Prepared:
    """Refuse what cannot be trained, and add to the data's warnings. `describe` foresees all that is refused here."""
    dataset.notes += encoding.notes
    check_targets(dataset, encoding)
    config = config if sized else config.sized(encoding)
    architecture = config.architecture(encoding)
    _note_size(architecture, dataset)
    feed = training_feed(config, dataset, architecture, config.batching)
    check_lanes(config.trainer.workers, feed.batching.size)
    _check_splits(config, dataset, encoding)
    if (source := config.source).history and (source.valid or source.test) and not source.finds_history:
        dataset.warnings.append(
            "Each series of data.valid and data.test is scored from its own first step, for only a table can tell "
            "that it continues a training series. If it does, join the files, or use data=table."
        )
    dataset.warnings += window_warnings(dataset, encoding, feed.batching.window)
    return Prepared(dataset, encoding, feed, {}, architecture, config)


def training_feed(config: Config, dataset: Dataset, architecture: Architecture, batching: Batching) -> TrainingFeed:
    """The windows of the training split, as the model can take them."""
    batching = batching if architecture.causal else _whole(config, dataset, architecture.block_name)
    check_memory(architecture, batching, config.optim)
    return TrainingFeed(dataset, architecture.encoding, batching, config.carry, config.keys.seed)


@contextmanager
def _telling(dataset: Dataset) -> Iterator[None]:
    """Give the data's notes and warnings at the end, with those added inside, and before any refusal."""
    try:
        yield
    finally:
        for note in dataset.notes:
            log.info(note)
        for warning in dataset.warnings:
            log.warning(warning)


def _check_task(config: Config, dataset: Dataset) -> None:
    """Whatever a task of the user's makes of text, the model would read it as a language model does."""
    task = config.task
    if dataset.vocabulary and not isinstance(task, Auto | NextToken) and task.name != NextToken.name:
        raise UserError(
            f"task={config.choices.get('task', task.name)} needs numbers, and this data is text. Use task=next_token. "
            "To classify texts, give each as a sequence of vectors with its label, by data=npy or data=generator."
        )


def _note_size(architecture: Architecture, dataset: Dataset) -> None:
    if wanted := architecture.settings.parameters:
        hidden, count = str(architecture.settings.hidden).replace(" ", ""), architecture.parameters
        dataset.notes.append(f"model.parameters={wanted} chose model.hidden={hidden}.")
        if abs(count - wanted) > 0.1 * wanted:
            dataset.warnings.append(f"No width gives {wanted:,} parameters: the nearest has {count:,}. Ask for more.")


def _whole(config: Config, dataset: Dataset, block: str) -> Batching:
    if type(config.carry) is not Stateful:
        raise UserError(f"{block} reads each sequence whole, so there is no state to reset. Use carry=stateful.")
    return config.batching.whole(dataset, block)


def _adopt(encoding: Encoding, dataset: Dataset, config: Config) -> Encoding:
    """Have `dataset` read as an earlier run read its own: stored weights mean nothing under another encoding."""
    own = config.task.fit(dataset)
    encoding.check_inputs(dataset)
    for name in ("task", "targets", "horizon", "predicts", "known_features"):
        if getattr(own, name) != getattr(encoding, name):
            theirs, ours = getattr(encoding, name), getattr(own, name)
            raise UserError(f"The stored run has the {name} {theirs}, and this one {ours}. They must be the same.")
    for key, ours in own.choices.items():
        asked = getattr(config.task, key.removeprefix("task."), None) not in ("auto", None)
        if asked and (stored := encoding.choices.get(key, "its default")) != ours:
            raise UserError(f"The stored run has {stored} as {key}, and this one {ours}. They must be the same.")
    found = dict(zip(map(class_key, own.classes), own.counts, strict=False))
    counts = tuple(found.get(class_key(one), 0) for one in encoding.classes) or own.counts
    return replace(encoding, last_only=own.last_only, counts=counts)


def first_weights(config: Config) -> tuple[Encoding | None, Arrays]:
    """What `init_from` names, if anything."""
    if not config.keys.init_from:
        return None, {}
    if names_a_file(config.keys.init_from):
        return read_model(config.keys.init_from, config.values["cell"], len(config.model.widths))
    saved = Saved.open(config.keys.init_from, config.tracking, config.keys.trust, key="init_from")
    return saved.encoding, saved.weights


def build_loop(
    config: Config, data: Prepared, precision: str, weights: Arrays, scan: str = "auto", workers: Workers | None = None
) -> Loop:
    """Build the model, its training step and the loop. It imports TensorFlow, so check the config first."""
    seed, batching = config.keys.seed, config.batching
    if (found := device.current()).is_gpu:
        check_memory(data.architecture, batching, config.optim, found)
    model = Model(data.architecture, seed)
    if weights:
        others = [name for name in model.weights if name not in weights and names_a_file(str(config.keys.init_from))]
        weights = weights | {name: model.weights[name].numpy() for name in others}
        if problem := misfit({name: tuple(weight.shape) for name, weight in model.weights.items()}, weights):
            raise UserError(f"init_from={config.keys.init_from}: {problem}. Give the cell and model keys that it had.")
        model.set_weights(weights)
        if others:
            log.warning(f"init_from lacks some weights. These keep their initial values: {', '.join(others)}.")
    step = training_step(config, model, precision, scan, workers)
    scorer = Scorer(model, config.carry, batching.window, batching.size, config.trainer.eval_lanes, scan=step.scan)
    return Loop(step, data.feed, scorer, data.dataset, config.trainer)


def _check_splits(config: Config, dataset: Dataset, encoding: Encoding) -> None:
    needs_validation = {
        "trainer.patience": config.trainer.patience and not config.trainer.validations,
        "trainer.validate_steps": config.trainer.validate_steps,
        "optim.schedule=plateau": config.optim.schedule == "plateau",
    }
    for key, wanted in needs_validation.items():
        if wanted and not dataset.valid:
            raise UserError(f"{key} needs validation data, and there is none. Give data.valid, or leave the key out.")
    if config.trainer.refit and config.optim.schedule == "plateau":
        raise UserError(
            "trainer.refit trains without validation, which optim.schedule=plateau follows. Change one of the two."
        )
    if config.trainer.refit and dataset.stream:
        dataset.notes.append("A generator's run is not refitted: trainer.refit joins data that is held in memory.")
    for name in (name for name in dataset.splits if name != "train"):
        batches = evaluation_batches(dataset.splits[name], encoding, config.carry, config.batching.window, size=32)
        if not any(batch.window.scored.any() for batch in batches):
            raise UserError(
                f"The {name} split has no target: its sequences are too short, or their labels are missing. "
                f"Give another data.{name}, or go without (for files, with data.{name}_share=0)."
            )
        if not isinstance(encoding, ForecastEncoding):
            continue
        if 0 < (steps := encoding.farthest_lead(dataset.splits[name])) < encoding.horizon:
            dataset.warnings.append(
                f"The {name} split has at most {steps} steps of a series, so leads beyond that are not scored. "
                f"To score all, hold out more: for files, with data.{name}_steps={encoding.horizon}."
            )

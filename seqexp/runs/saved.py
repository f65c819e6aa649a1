"""Open a stored run. Without `trust`, that imports no code but ours and reads no environment variable."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

import yaml

from seqexp.base.messages import log
from seqexp.base.user_code.finding import find_modules_in
from seqexp.config.components import typed
from seqexp.config.environment import read_variables
from seqexp.config.run_config import PARTS, Config
from seqexp.data.dataset import Dataset, Sequence, checksum
from seqexp.data.encoding import Encoding, check_inputs
from seqexp.errors import OtherData, UserError
from seqexp.nn.model import Model
from seqexp.runs import migrate
from seqexp.runs.checksums import UNREAD
from seqexp.runs.code import read_code
from seqexp.runs.format import BEST, CHECKPOINTS, CONFIG, FORMAT, MANIFEST, Manifest
from seqexp.tasks.task import Task
from seqexp.tracking.run import Run
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store
from seqexp.training.checkpoint import Arrays, Checkpoint, Damaged, read_arrays
from seqexp.training.machine import choose_scan
from seqexp.training.scoring import Scorer


def checkpoints(run: Run) -> Iterator[tuple[str, Checkpoint]]:
    """The run's checkpoints that are whole, the latest first."""
    for name in reversed(run.names(CHECKPOINTS)):
        try:
            if path := run.fetch(name):
                checkpoint = Checkpoint.read(path)
                yield name, replace(checkpoint, record=migrate.checkpoint_record(checkpoint.record, checkpoint.arrays))
        except Damaged as damage:
            log.warning(f"The checkpoint {damage}. Falling back to the one before it.")


class Saved:
    """A stored run, or a copy of its files in a folder. Without `trust`, it imports no code but ours."""

    def __init__(self, fetch: Callable[[str], Path | None], name: str, trust: bool, run: Run | None = None) -> None:
        self.fetch, self.name, self._run = fetch, name, run
        record = self._read(MANIFEST, json.loads)
        if not isinstance(record.get("format"), int) or record["format"] > FORMAT:
            raise UserError(
                f"{name} is stored in format {record.get('format')}, which a newer seqexp wrote. This one reads up to "
                f"format {FORMAT}. Upgrade seqexp."
            )
        try:
            record, values = migrate.run(record, self._read(CONFIG, yaml.safe_load))
            self.manifest = Manifest(**record)
            self.encoding = Encoding.from_json(self.manifest.encoding)
            code = read_code(fetch, self.manifest.code, name) if trust and self.manifest.code else None
            values = read_variables(values, self.manifest.environment, name, trust)
        except (TypeError, KeyError, AttributeError):
            raise UserError(f"{name} is damaged: {MANIFEST} or {CONFIG} was altered.") from None
        self.config = Config(values, self.manifest.choices, PARTS if trust else (), code)
        if trust:
            find_modules_in(self.manifest.code_folders)

    @classmethod
    def open(cls, reference: str | None, tracking: TrackingSettings, trust: bool = False, key: str = "run") -> Saved:
        """Open the run that `reference` names. `key` is the config key to blame in an error."""
        return cls.of(Store(tracking).find(reference, key), trust)

    @classmethod
    def of(cls, run: Run, trust: bool = False) -> Saved:
        """Open a run that has been found already."""
        return cls(run.fetch, f"Run {run.id}", trust, run)

    @classmethod
    def in_folder(cls, folder: Path, trust: bool = False) -> Saved:
        """Open a copy of a run's files."""
        return cls(lambda name: folder / name if (folder / name).exists() else None, str(folder), trust)

    @property
    def run(self) -> Run:
        """The MLflow run, which a copy in a folder lacks."""
        assert self._run, "a folder has no run"
        return self._run

    @property
    def finished(self) -> bool:
        """Whether training came to its end."""
        return self._run is None or self._run.record.info.status == "FINISHED"

    @cached_property
    def task(self) -> Task:
        """The run's task, with its encoding."""
        return self.config.task.with_encoding(self.encoding)

    @cached_property
    def weights(self) -> Arrays:
        """The best weights. Those of a run that has not finished are its latest checkpoint's."""
        if not self.finished:
            for _, checkpoint in checkpoints(self.run):
                if step := checkpoint.record["progress"]["step"]:
                    log.warning(f"{self.name} has not finished. These are its best weights up to step {step:,}.")
                    return checkpoint.arrays.get("best") or checkpoint.arrays["weights"]
        path = self.fetch(BEST)
        if path is None:
            raise UserError(f"{self.name} has no weights yet. Wait for its first checkpoint, or choose another run.")
        try:
            return read_arrays(path)
        except Damaged as damage:
            raise UserError(f"{self.name} is damaged: {damage}. Resuming it writes its weights again.") from None

    @cached_property
    def model(self) -> Model:
        """With the best weights. This imports TensorFlow."""
        architecture, weights = self.config.architecture(self.task), self.weights
        if problem := shape_mismatch({name: weight.shape for name, weight in architecture.layout.items()}, weights):
            raise UserError(f"{self.name} does not fit its config: {problem}. Has its cell's code changed?")
        self.note_missing_code()
        paths = self.config.code.edited() if self.manifest.code else []
        if paths:
            log.warning(f"Edited since the run stored it: {', '.join(paths)}. Its stored copy is used.")
        model = Model(architecture)
        model.set_weights(weights)
        return model

    def note_missing_code(self) -> None:
        """Warn if the run is made of the user's code, and holds no copy of it."""
        paths = [] if self.manifest.code else [file.path for file in self.config.code.files.values()]
        if paths:
            log.warning(
                f"{self.name} holds no copy of your code, so it uses {', '.join(paths)} as it is now. "
                "If that has been edited, the results are not the run's."
            )

    def scorer(self, config: Config | None = None) -> Scorer:
        """The model under its own carry policy and batching, or under those of `config`."""
        config = config or self.config
        model, batching = self.model, config.batching
        scan = choose_scan(config.trainer.scan, model.architecture)
        return Scorer(
            model, self.task, config.carry, batching.window, batching.size, config.trainer.eval_lanes, scan=scan
        )

    def splits(self, *needed: str) -> dict[str, list[Sequence]]:
        """The run's own data, read again. Of a generator's training data, that is the head."""
        dataset = self.config.read(encoding=self.encoding)
        if dataset.stream:
            dataset.stream.close()
        for name in needed:
            if name not in dataset.splits:
                raise UserError(f"{self.name} has no {name} split. Choose from {', '.join(dataset.splits)}.")
            self.check_unchanged(dataset, name)
        check_inputs(self.encoding, dataset)
        return dataset.splits

    def check_unchanged(self, dataset: Dataset, split: str) -> None:
        """Refuse a split that is no longer the run's own: drawn again from other data, it may hold training steps."""
        if self.manifest.checksums.get(split) in (checksum(dataset.splits[split]), UNREAD):
            return
        if dataset.stream:
            log.info(f"The generator gives other {split} data than it gave the run.")
        elif migrate.may_have_misread(self.manifest.format, self.config.values):
            log.warning(f"The {split} data has changed, or the earlier seqexp that stored the run misread it.")
        else:
            key = split if self.config.values["data"].get(split) else "train"
            raise OtherData(
                f"data.{key} has changed since {self.name} was trained, so its {split} split is no longer the run's "
                f"own. Restore {self.config.values['data'].get(key)}. Or give evaluate the file as it was with "
                f"data.{key}=, and new data with data.test=. For analyze, that is input=."
            )

    def last_step(self) -> int:
        """The step at which to log what is found out about the run afterwards."""
        return max((point.step for point in self.run.client.get_metric_history(self.run.id, "train/loss")), default=0)

    def _read(self, name: str, parse: Callable[[str], Any]) -> dict[str, Any]:
        path = self.fetch(name)
        if path is None:
            if self._run and self._run.record.data.metrics:
                raise UserError(
                    f"{self.name} has results, but its files are out of reach: {name} is not in {self._run.place}. "
                    "Use the machine that trained it, or copy its files to that place."
                )
            raise UserError(f"{self.name} has no weights yet, nor a {name}: it ended before its first step.")
        try:
            record = parse(path.read_text("utf-8"))
        except (ValueError, RecursionError, yaml.YAMLError):
            record = None
        if not isinstance(record, dict):
            raise UserError(f"{self.name} is damaged: {name} is cut short or altered.")
        return record


@dataclass(frozen=True, kw_only=True)
class RunRequest:
    """The keys of every command that opens a run.

    Args:
        run: The run to load. See docs/config.md#naming-a-run.
    """

    run: str | None = None
    trust: bool = False


Request = TypeVar("Request", bound=RunRequest)


def open_run(kind: type[Request], values: Mapping[str, Any]) -> tuple[Saved, Request]:
    """A command's own keys, checked, and the run that they name."""
    request = typed(kind, {key: value for key, value in values.items() if key != "tracking"})
    return Saved.open(request.run, typed(TrackingSettings, values["tracking"], "tracking"), request.trust), request


def shape_mismatch(shapes: dict[str, tuple[int, ...]], weights: Arrays) -> str | None:
    """The first way in which `weights` are not those of a model with these shapes."""
    for name in sorted(shapes.keys() | weights.keys()):
        needed = shapes.get(name)
        stored = weights[name].shape if name in weights else None
        if needed != stored:
            return f"{name} is {stored or 'absent'} in the stored weights and {needed or 'absent'} in the model"
    return None

"""Score a stored run on one of its splits, or on other data."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from seqexp.base.messages import log
from seqexp.base.plain_text import metric_names
from seqexp.config.components import typed
from seqexp.config.defaults import flatten
from seqexp.config.run_config import Config
from seqexp.data.dataset import SPLITS, Sequence, checksum
from seqexp.data.repeats import unseen
from seqexp.data.sources.generator import Generator
from seqexp.data.sources.synthetic import Synthetic
from seqexp.data.splits import WARMUP, part
from seqexp.errors import UserError
from seqexp.inference.adaptation import adapted_metrics
from seqexp.inference.history import with_history
from seqexp.nn.npu_rounding import device_multiply
from seqexp.runs.saved import RunRequest, Saved
from seqexp.tasks.task import Columns
from seqexp.training.metrics import Metrics, prefixed


@dataclass(frozen=True)
class DataKeys:
    """The `data` keys of `evaluate`."""

    train: str | None = None
    valid: str | None = None
    labels: str | None = None
    valid_labels: str | None = None
    test: str | None = None
    test_labels: str | None = None
    min_length: int | None = None
    max_length: int | None = None

    @property
    def lengths(self) -> dict[str, int]:
        return {key: value for key, value in vars(self).items() if isinstance(value, int)}

    @property
    def paths(self) -> dict[str, str]:
        return {key: value for key, value in vars(self).items() if isinstance(value, str)}


@dataclass(frozen=True, kw_only=True)
class Evaluation(RunRequest):
    """The keys of `evaluate`.

    Args:
        split: The split to score.
        arithmetic: `device` rounds as the Ascend NPU does. See docs/export.md#the-devices-arithmetic.
        adapt: Let a language model adapt to the text already scored. See docs/language-models.md#adapting-to-the-text.
        cutoffs: Backtest from this many cutoffs, one horizon apart, or from a list of times. See docs/backtests.md.
        refit: `true` retrains before each cutoff. `auto` retrains once, if the run was trained on data after the first
            cutoff. `false` rejects such cutoffs.
        forecasts: Forecast tables from `predict` or statsforecast, to score alongside the run.
        by: Columns by which to break down the backtest's scores.
        history: The rows preceding `data.test`: a file, `none`, or `auto` for the run's own data. See
            docs/forecasts.md#new-rows.
        carry: Evaluate with a different carry policy.
        data.train: New location of the run's training data.
        data.valid: New location of its validation data.
        data.labels: New location of its training labels.
        data.valid_labels: New location of its validation labels.
        data.test: A different file to score.
        data.test_labels: That file's labels, for array data.
        data.min_length: Regenerate synthetic data with this minimum length.
        data.max_length: Regenerate synthetic data with this maximum length.
        batching.size: The batch size, which affects only speed.
        batching.window: The window length, which matters only for `carry=stateless`.
        trainer.eval_lanes: Lanes used to evaluate one long sequence.
    """

    split: Literal["train", "valid", "test"] = "test"
    arithmetic: Literal["float32", "device"] = "float32"
    adapt: Literal["cache", "dynamic"] | None = None
    cutoffs: str | list[str] | None = None
    refit: bool | Literal["auto"] = "auto"
    forecasts: str | list[str] | None = None
    by: str | list[str] | None = None
    history: str = "auto"
    carry: dict[str, Any] | None = None
    data: dict[str, Any] = field(default_factory=dict)
    batching: dict[str, Any] = field(default_factory=dict)
    trainer: dict[str, Any] = field(default_factory=dict)

    @property
    def is_backtest(self) -> bool:
        """Whether any key of a backtest is given."""
        return self.cutoffs is not None or self.refit is True or bool(self.forecasts or self.by)

    def listed(self, key: str) -> list[str]:
        """A key that takes one value or a list, as a list."""
        value = getattr(self, key) or []
        return [value] if isinstance(value, str) else list(dict.fromkeys(value))


class Scores(NamedTuple):
    """What scoring a split gave."""

    metrics: Metrics
    tables: dict[str, Columns]
    """The task's own, by the name of their CSV file."""
    logged_as: str | None
    """The metrics' prefix in the store. Other data than the run's has none: the store may be shared, and it private."""


def score_again(saved: Saved, request: Evaluation, carry_name: str | None) -> Scores:
    """Score a run on one of its splits, or on `data.test`."""
    data = data_keys(saved, request)
    sections = flatten({"batching": request.batching, "trainer": request.trainer})
    changes = {key: value for key, value in sections.items() if value is not None and value != {}}
    config = _with_carry(saved.config.changed(changes | {"carry.burn_in": 0}), request.carry)  # that is for training
    config.carry.check(saved.task.carry_setting(config.batching.window))
    config.check_trust("cell")
    if request.adapt and not (saved.encoding.predicts == "tokens" and request.arithmetic == "float32"):
        raise UserError(f"adapt={request.adapt} is for a language model, in float32. Leave it out.")
    if request.split == "valid" and saved.run.record.data.tags.get("refit") and not data.lengths:
        raise UserError(
            f"{saved.name} was refitted on its validation data, so split=valid would score steps that it was trained "
            "on. Its valid/* metrics are from before that. Use split=test, or train with trainer.refit=false."
        )
    sequences = sequences_to_score(saved, data, request.split, request.history)
    tuning = saved.splits("valid")["valid"] if request.adapt else []
    scorer = saved.scorer(config)
    if request.arithmetic == "device":
        scorer = replace(scorer, multiply=device_multiply(scorer.model.cells["layer0"]))
        changes["arithmetic"] = "device"
    evaluator = saved.task.evaluator(scorer.model.head, sequences)
    metrics = scorer.score(sequences, evaluator)
    if not metrics:
        raise UserError(f"{data.test or request.split} holds no target to score. Give data with labels.")
    if request.adapt:
        metrics |= adapted_metrics(request.adapt, scorer, tuning, sequences)
    tables = evaluator.tables() if evaluator else {}
    if data.test and checksum(sequences) != saved.manifest.checksums.get("test"):
        return Scores(prefixed(request.split, metrics), tables, None)
    changes |= data.lengths
    if carry_name:
        changes["carry"] = carry_name
    name = "-".join(["evaluate", *(f"{key.rpartition('.')[2]}_{value}" for key, value in changes.items())])
    return Scores(prefixed(request.split, metrics), tables, metric_names((name,))[0])


def _with_carry(config: Config, carry: dict[str, Any] | None) -> Config:
    if carry is None:
        return config
    # The initial state belongs to the weights, and not to the policy.
    return config.changed({"carry": carry | {"initial": config.values["carry"].get("initial")}}).trusting("carry")


def data_keys(saved: Saved, request: Evaluation) -> DataKeys:
    """Have the run read its own data where that lies now. Returns the keys that are left to apply."""
    data = typed(DataKeys, request.data, "data")
    if request.history != "auto" and not data.test:
        raise UserError(f"history={request.history} is for the rows of data.test. Give that too, or leave it out.")
    moved = data.paths.keys() - {"test", "test_labels"}
    if not moved:
        return data
    stored = saved.config.values["data"]
    if absent := moved - stored.keys():
        raise UserError(f"The source of {saved.name} has no key data.{min(absent)}. Leave it out.")
    moved |= {key for key in data.paths if stored.get(key)}
    saved.config = saved.config.changed({f"data.{key}": data.paths[key] for key in moved})
    checksums = {name: checksum(sequences) for name, sequences in saved.splits().items()}
    compared = [name for name in SPLITS if name != "test" or not data.test]
    if changed := [name for name in compared if checksums.get(name) != saved.manifest.checksums.get(name)]:
        raise UserError(
            f"This is not the data of {saved.name}: the checksum differs for {', '.join(changed)}. "
            "Name the files that it was trained on. To score other data, give that as data.test."
        )
    return data if request.split == "test" else replace(data, **dict.fromkeys(moved))


def sequences_to_score(saved: Saved, data: DataKeys, split: str, history: str) -> list[Sequence]:
    """Those of a split, or of `data.test` less the steps that the run was fitted on."""
    if data.lengths:
        return _at_other_lengths(saved, data, split)
    takes_labels = "test_labels" in saved.config.values["data"]
    if data.test_labels and not (data.test and takes_labels):
        raise UserError("data.test_labels names the targets of data.test, for a run on arrays. Give both, or neither.")
    if not data.test:
        return saved.splits(split)[split]
    if split != "test":
        raise UserError(f"data.test names test data, and split={split} asks for another. Give one of the two.")
    sequences = new_test(saved, data, history)
    sequences = [part(one, one.warmup, len(one)) if one.warmup > WARMUP else one for one in sequences]
    if checksum(sequences) == saved.manifest.checksums.get("test"):
        return sequences
    notes: list[str] = []
    sequences = unseen(sequences, _fitted_on(saved), "test", notes)
    for note in notes:
        log.info(note)
    return sequences


def new_test(saved: Saved, data: DataKeys, history: str) -> list[Sequence]:
    """The sequences of `data.test`, behind their history."""
    assert data.test
    # The run's own test labels belong to other sequences.
    labels = {"data.test_labels": data.test_labels} if "test_labels" in saved.config.values["data"] else {}
    sequences = saved.config.changed(labels).source.read_split(data.test, saved.encoding)
    return with_history(saved, list(map(saved.task.completed, sequences)), history, scored=True)


def _fitted_on(saved: Saved) -> list[Sequence]:
    """The sequences that are not to be scored again. Of data that has changed, any part may have been trained on."""
    config = saved.config
    if config.trainer.score_repeats or saved.encoding.vocabulary or isinstance(config.source, Generator):
        return []
    try:
        splits = saved.splits()
    except UserError:
        log.info("The run's own data is out of reach, so all of data.test counts as new.")
        return []
    is_unchanged = checksum(splits["train"]) == saved.manifest.checksums.get("train")
    names = ["train"]
    if not config.source.valid or saved.run.record.data.tags.get("refit"):
        names.append("valid")
    if not is_unchanged and not config.source.test:
        names.append("test")
        log.info("The training data has changed, so all of it counts as trained on. Name the old one as data.train.")
    return [sequence for name in names for sequence in splits.get(name, [])]


def _at_other_lengths(saved: Saved, data: DataKeys, split: str) -> list[Sequence]:
    """Make the split of a synthetic task anew."""
    lengths = {f"data.{key}": length for key, length in data.lengths.items()}
    config = saved.config.changed(lengths | {"data.test_length": None})
    from_file = data.test or data.test_labels or config.values["data"].get(split)
    if from_file or not isinstance(saved.config.source, Synthetic):
        raise UserError(
            f"{' and '.join(lengths)} can change only the sequences that data=synthetic and the tests of memory make, "
            "and these come from elsewhere. To score others, give them as data.test alone."
        )
    splits = config.read(encoding=saved.encoding).splits
    if split not in splits:
        raise UserError(f"{saved.name} has no {split} split. Choose from {', '.join(splits)}.")
    return splits[split]

"""A task fitted to its training data: it turns sequences into what the model reads, and its outputs back."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import Any, ClassVar

import numpy as np

from seqexp.data.batching.readers import Steps
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.scaling import Scale
from seqexp.data.vocabulary import Vocabulary
from seqexp.data.window import Window
from seqexp.errors import OtherData, UserError

Label = str | int | float | bool
_ANSWERS = {"": np.nan, "0": 0, "0.0": 0, "false": 0, "no": 0, "1": 1, "1.0": 1, "true": 1, "yes": 1}


@dataclass(frozen=True, kw_only=True)
class Encoding(ABC):
    """All that a run learned about its data before training. It is saved with the run, and given to `read_split`.

    The fields are those of run.json, and empty where a task has no use for them. What differs between tasks is a
    method, which each kind in `encoding_kinds.py` answers for itself.
    """

    task: str
    vocabulary: Vocabulary | None = None
    features: tuple[str, ...] = ()
    """The names of the columns that the model reads."""
    input_scale: Scale | None = None
    targets: tuple[str, ...] = ()
    """The names of the predicted columns."""
    target_scale: Scale | None = None
    classes: tuple[Label, ...] = ()
    horizon: int = 0
    """A forecast predicts this many later steps. 0: a step's target is its own label."""
    last_only: bool = False
    """Only a sequence's last step is scored."""
    habits: dict[str, str] = field(default_factory=dict)
    """The source's record of how its files were spelled, which settles a new one that is too short to tell."""
    categories: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The features that are categories, with their levels. A value is 1 + its level's index, or 0 for an unseen one."""
    counts: tuple[int, ...] = ()
    """The training targets in each class; or each label's noes, and then each one's yeses."""

    predicts: ClassVar[str]
    """The kind of its targets, which a head must be for."""
    reads_its_targets: ClassVar[bool] = False
    """Its targets are the inputs of later steps."""

    @property
    @abstractmethod
    def outputs(self) -> int:
        """The classes, tokens or numbers of a step's target. A forecast's are ordered by lead, then by column."""

    @property
    def unit(self) -> str:
        """What its targets are called in a count of them."""
        return "targets"

    @property
    def end_of_sentence(self) -> int | None:
        """The id of the token that ends a line."""
        return None

    @property
    def target_features(self) -> list[int] | None:
        """Where the targets lie among the features; None if the labels hold them."""
        return None

    @property
    def choices(self) -> dict[str, str]:
        """The keys of `task` that the data has a say in, as it settled them."""
        return {}

    @property
    def notes(self) -> list[str]:
        """What to tell the user of those choices."""
        return []

    @property
    def looks_back(self) -> int:
        """The latest values that the model keeps as data, beside its cells' state."""
        return 0

    @property
    def lanes(self) -> int:
        """The lanes that a sequence takes: one, or one for each target that is forecast apart."""
        return 1

    @property
    def lane(self) -> Encoding:
        """The encoding of one of those lanes, which is what the model's parts are built for."""
        return self

    def separated(self, sequences: list[Sequence]) -> list[Sequence]:
        """`lanes` sequences for each, in turn, unless they are separated already."""
        return sequences

    def joined(self, rows: np.ndarray) -> np.ndarray:
        """What was decoded for each step's `lanes` in turn, as a row for each step."""
        return rows

    def fed(self, chunk: Sequence, ahead: int = 0) -> list[Steps]:
        """A stream's next steps, for each of the `lanes`. The last `ahead` rows only give the known inputs' future."""
        return [Steps(chunk.values[: len(chunk) - ahead], None)]

    @abstractmethod
    def noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        """Random encoded inputs for steps of this `shape`, to check an export with."""

    def clocked(self, sequence: Sequence) -> Sequence:
        """A new sequence, with what the run knows of how its times go on."""
        return sequence

    def cold_steps(self, sequence: Sequence) -> int:
        """The steps at a sequence's head that have too little behind them to forecast from."""
        return 0

    def for_training(self, split: list[Sequence]) -> list[Sequence]:
        """A split as the sequences that are trained on."""
        return split

    @property
    def known_features(self) -> list[int]:
        """Where the inputs whose future reaches the head lie among the features."""
        return []

    def length(self, sequence: Sequence) -> int:
        """The steps that the model takes on `sequence`."""
        return len(sequence)

    def standing_alone(self, split: list[Sequence]) -> list[Sequence]:
        """A split as the sequences that are looked at after training."""
        return split

    def step_names(self, inputs: np.ndarray) -> list[str]:
        """What to write beside each of these steps in a figure, if anything."""
        return []

    def check_inputs(self, dataset: Dataset) -> None:
        """Refuse data, read later, whose inputs are not those that this was fitted on."""
        stored, read = (f"{one.vocabulary.level}s" if one.vocabulary else list(one.features) for one in (self, dataset))
        if stored != read:
            raise OtherData(f"The stored run reads {stored}, and this data has {read}. They must be the same.")
        if (dataset.vocabulary, dataset.categories) != (self.vocabulary, self.categories):
            raise UserError(
                "The stored run has another vocabulary or other categories than this data. They must be the same."
            )

    def check_range(self, dataset: Dataset) -> None:  # noqa: B027 (any token can be read)
        """Refuse a number that cannot be read or scored now, and not once the training is over."""

    @abstractmethod
    def steps(self, sequence: Sequence, number: int) -> Steps:
        """A sequence's inputs and truth, still in the data's units. Without labels, it has no targets."""

    def live_steps(self, steps: Iterable[Any], number: int) -> Iterable[Any]:
        """As `steps`, for a sequence that comes one step at a time."""
        return steps

    @abstractmethod
    def encode(self, window: Window, before: np.ndarray | float = 0.0) -> Window:
        """Standardise and fill the inputs, and mark the scored steps. `before` is the last row of inputs so far."""

    def decode(self, outputs: np.ndarray) -> np.ndarray:
        """[..., outputs] numbers in the data's units, as [..., K], or [..., horizon, K] for a horizon above 1."""
        return outputs

    def windows(self, raw: Iterable[Window]) -> Iterator[Window]:
        """Encode consecutive windows of `steps`. By window, this costs the same for any sequences, and copies none."""
        before: np.ndarray | float = 0.0
        for window in raw:
            window = self.encode(window, before)
            before = window.inputs[-1]
            yield window

    def to_json(self) -> dict[str, Any]:
        """The fields as plain values, which `read_encoding` takes."""
        record = asdict(self)
        for key in ("input_scale", "target_scale"):
            record[key] = record[key] and {name: column.tolist() for name, column in record[key].items()}
        return record


def plain_label(label: Any) -> Label | None:
    """A class as JSON can hold it: None if missing, and a whole float as an integer."""
    if isinstance(label, np.generic):
        label = label.item()
    if isinstance(label, bytes):
        label = label.decode("utf-8", "replace")
    if label is None or label != label or label == "":
        return None
    if isinstance(label, float) and label.is_integer():
        return int(label)
    return label if isinstance(label, Label) else str(label)


def class_key(label: Any) -> str | None:
    """Under this key 3, 3.0 and "3" are one class, as two files may spell it."""
    plain = plain_label(label)
    return None if plain is None else str(plain)


def yes_or_no(labels: np.ndarray) -> np.ndarray | None:
    """Labels as 1, 0 and NaN for a missing one. None if any is not yes or no, true or false, or 1 or 0."""
    given = labels.ravel().tolist()
    try:
        known = {label: _ANSWERS[(class_key(label) or "").lower()] for label in set(given) if label == label}
    except KeyError:
        return None
    return np.array([known.get(label, np.nan) for label in given], np.float32).reshape(labels.shape)

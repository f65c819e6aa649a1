"""The interface between a task and the rest of the program."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np

from seqexp.backend.runtime import Tensor
from seqexp.data.batching.readers import Steps
from seqexp.data.batching.scoring import scoring_windows
from seqexp.data.carry import Setting
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding, TargetKind
from seqexp.data.source import Source, TargetRole
from seqexp.data.window import Window
from seqexp.errors import UserError
from seqexp.nn.head import Head, Metrics
from seqexp.nn.inputs import Inputs, default_inputs
from seqexp.nn.settings import ModelSettings

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Columns = dict[str, np.ndarray]
"""Rows of a table, by column."""
Origins = Literal["last", "ends"] | list[str]
"""From where to forecast: the latest time with a value, each series' own last value, or these times."""
UNFITTED = Encoding(task="", predicts="numbers")


class Baseline(NamedTuple):
    """A simple predictor's score, in one of the model's metrics. It is logged as `test/baseline/NAME`."""

    name: str
    metric: str
    score: float


class ColumnTypes(NamedTuple):
    """MLflow's type of each column of the predictions, after the id, the position and the time."""

    predicted: dict[str, str]
    actual: dict[str, str]
    """Those that are there only where the input holds the targets."""


class Wanted(NamedTuple):
    """The predictions that are wanted of a sequence: those made at its `steps`, of the steps `first` to `last`."""

    sequence: Sequence
    steps: list[int] | range
    first: int = 0
    last: int = sys.maxsize


class Evaluator(ABC):
    """Adds up a task's own metrics over a split, in NumPy. They stand beside the head's."""

    names: ClassVar[tuple[str, ...]]
    """The metrics that `trainer.objective` may name."""

    @abstractmethod
    def add(self, window: Window, outputs_NK: np.ndarray) -> None:
        """Count in an encoded window, with the head's outputs at its scored steps."""

    @abstractmethod
    def metrics(self) -> Metrics:
        """The metrics of all that was added."""

    def tables(self) -> dict[str, Columns]:
        """Tables of the test split to store with the run, by the name of their CSV file."""
        return {}


class Predictor(Protocol):
    """A trained model, as a task's figures use it."""

    @property
    def head(self) -> Head: ...

    def windows(self, sequences: list[Sequence]) -> Iterator[tuple[Window, np.ndarray]]:
        """The encoded windows of `sequences`, each with the head's [T,B,K] outputs."""

    def outputs(self, sequences: list[Sequence], spans: list[range]) -> list[np.ndarray]:
        """The head's [T,K] outputs at the steps of each sequence's span."""


@dataclass(frozen=True, kw_only=True)
class TaskOption(ABC):
    """What `task=` names: a `Task`, or `auto`, which stands for one. Each field is a config key under `task.`."""

    name: ClassVar[str]
    target_role: ClassVar[TargetRole]
    """How a source is to read the columns of `data.target`."""

    @abstractmethod
    def fit(self, dataset: Dataset) -> Encoding:
        """Fit the encoding, on the training split alone. Raise a UserError if the data does not suit the task."""

    @abstractmethod
    def with_encoding(self, encoding: Encoding) -> Task:
        """The task that works with `encoding`, which was just fitted or read from a stored run."""

    def fitted(self, dataset: Dataset) -> Task:
        """The task with its encoding for `dataset`."""
        return self.with_encoding(self.fit(dataset))

    def split_keys(self, dataset: Dataset, source: Source) -> dict[str, Any]:
        """The keys with which to read `source` again, if its default splits in `dataset` do not suit the task."""
        return {}

    def decisions(self, dataset: Dataset, config: Mapping[str, Any]) -> dict[str, Any]:
        """The value that `dataset` gives to dotted keys that are `auto` in `config`. The run stores that."""
        return {}

    def for_head(self, predicts: TargetKind) -> TaskOption:
        """The task that a head for this kind of target implies. By default it is this one."""
        return self


@dataclass(frozen=True, kw_only=True)
class Task(TaskOption):
    """Says what a model predicts: its inputs and targets, its baselines, its table of predictions and its figure.

    `fit` runs first. Every other method may then read `self.encoding`. Only the abstract methods are required.
    """

    encoding: Encoding = UNFITTED

    truth_type: ClassVar[str] = "string"
    """MLflow's type for a target in a request."""
    default_head: ClassVar[type[Head] | None] = None
    """What `head=auto` tries first."""
    higher_is_better: ClassVar[tuple[str, ...]] = ()
    """Among its own metrics, and its baselines as `baseline/NAME`. Of all others, lower is better."""
    advice: ClassVar[str] = ""
    """What to tell a user whose model loses to a baseline."""

    def with_encoding(self, encoding: Encoding) -> Task:
        return replace(self, encoding=encoding)

    def check(self, dataset: Dataset) -> None:
        """Before training, refuse data that cannot be scored, and add to its `notes` and `warnings`."""

    @property
    def choices(self) -> dict[str, str]:
        """The value that the data gave to each key that may be `auto`. They become tags of the run."""
        return {}

    @property
    def unit(self) -> str:
        """What its targets are called in a count of them."""
        return "targets"

    # From sequences to windows

    @abstractmethod
    def steps(self, sequence: Sequence, number: int) -> Steps:
        """A sequence's inputs and targets, still in the data's units. `number` is its place in its split."""

    @abstractmethod
    def encode(self, window: Window, before: np.ndarray | float = 0.0) -> Window:
        """Standardise and fill a window of `steps`, and mark the scored ones. `before` is the last row of inputs."""

    def live_steps(self, steps: Iterable[Any], number: int) -> Iterable[Any]:
        """As `steps`, for a generator's sequence, which comes one step at a time."""
        return steps

    def stream_steps(self, chunk: Sequence, ahead: int = 0) -> list[Steps]:
        """A stream's next steps, for each of the `lanes`. The last `ahead` rows only give the known inputs' future."""
        return [Steps(chunk.values[: len(chunk) - ahead], None)]

    def length(self, sequence: Sequence) -> int:
        """The steps that the model takes on `sequence`."""
        return len(sequence)

    def cold_steps(self, sequence: Sequence) -> int:
        """The first steps of a sequence, which have too little history to be trained on."""
        return 0

    def simulator(self, train: list[Sequence]) -> Callable[[np.random.Generator], list[Steps]] | None:
        """What draws further sequences for an epoch, beside `train`. Their lengths must be the same at each call."""
        return None

    def examples(self, split: list[Sequence]) -> list[Sequence]:
        """A split as the sequences whose gates are stored and clustered."""
        return self.per_lane(split)

    def documents(self, split: list[Sequence], length: int) -> list[Sequence]:
        """The texts whose loss `analyze` gives by position, if any. `table_outputs` are then log probabilities.

        A text that has no documents is cut into stretches of `length` steps.
        """
        return []

    def completed(self, sequence: Sequence) -> Sequence:
        """A sequence of new data, with whatever the run knows about it that it cannot show itself."""
        return sequence

    @property
    def context_steps(self) -> int:
        """The latest values that the model's inputs keep as data, beside the cells' state."""
        return 0

    def carry_setting(self, window: int) -> Setting:
        """What a carry policy is told, in a run with this `batching.window`."""
        vocabulary = self.encoding.vocabulary
        return Setting(window, vocabulary.end_of_sentence if vocabulary else None)

    def encoded(self, windows: Iterable[Window]) -> Iterator[Window]:
        """Encode consecutive windows. By window, that costs the same for any sequences, and copies none."""
        before: np.ndarray | None = None
        for window in windows:
            window = self.encode(window, 0.0 if before is None else before[window.carried_lanes(len(before))])
            before = window.inputs[-1]
            yield window

    def scoring_windows(
        self, sequences: list[Sequence], size: int = 64, cuts: int = 1, whole: bool = False, rows: int = 512
    ) -> Iterator[Window]:
        """The encoded windows in which `sequences` are scored. The arguments are those of `scoring_windows`."""
        steps = [self.steps(sequence, number) for number, sequence in enumerate(self.per_lane(sequences))]
        cuts = 1 if self.encoding.last_only or self.context_steps else cuts
        return self.encoded(scoring_windows(steps, self.encoding.horizon, size, cuts, whole, rows))

    # A sequence may take several lanes, such as one for each target

    @property
    def lanes(self) -> int:
        """The lanes that one sequence takes."""
        return 1

    @property
    def lane_encoding(self) -> Encoding:
        """The encoding of one of those lanes, which is the one that the head gets."""
        return self.encoding

    def per_lane(self, sequences: list[Sequence]) -> list[Sequence]:
        """`lanes` sequences for each, in turn. Sequences that are divided already stay as they are."""
        return sequences

    def join_lanes(self, rows: np.ndarray) -> np.ndarray:
        """What was predicted in each step's `lanes` in turn, as one row for each step."""
        return rows

    # The model, and its scores

    def inputs(self, encoding: Encoding, settings: ModelSettings) -> Inputs:
        """The model's first part."""
        return default_inputs(encoding, settings)

    def objective(self, head: Head) -> str:
        """The default of `trainer.objective`."""
        return head.headline

    def evaluator(self, head: Head, sequences: list[Sequence]) -> Evaluator | None:
        """An empty evaluator for `sequences`, if the task has metrics of its own."""
        return None

    def calibration(self, predictor: Predictor, train: list[Sequence], valid: list[Sequence]) -> dict[str, float]:
        """What to add to some weights once training is over, by their names. `valid` was not trained on."""
        return {}

    def baselines(self, train: list[Sequence], test: list[Sequence]) -> list[Baseline]:
        """Simple predictors, fitted on `train` and scored on exactly the model's targets in `test`."""
        return []

    def failure(self, metrics: Metrics, dataset: Dataset) -> str | None:
        """A run's last line, in place of lesser warnings, if its final `metrics` show that it did not learn."""
        return None

    def error_units(self, sequence: Sequence) -> np.ndarray:
        """[T,K] or [T,1]: for anomaly scores, the unit of the errors at each step of one sequence of `per_lane`.

        It rests on no later step. Where it is NaN, the step has no score.
        """
        return np.ones((len(sequence), 1), np.float32)

    def figure(self, predictor: Predictor, sequences: list[Sequence], split: str) -> Figure | None:
        """How well the model fits a split."""
        return None

    # Predictions

    def predict(self, head: Head, outputs_NK: np.ndarray) -> np.ndarray:
        """What a user gets for each step's outputs. Those of a step's `lanes` lie side by side."""
        return self.join_lanes(head.predict(outputs_NK.reshape(-1, head.width)))

    def further_columns(self, head: Head, outputs_NK: np.ndarray) -> Columns:
        """What the head gives beside the prediction, such as quantiles, each as `predict` gives that."""
        return {}

    @abstractmethod
    def column_types(self, head: Head) -> ColumnTypes:
        """The columns of `rows`, for the served model's signature. A `score` among them is filled in for the task."""

    @abstractmethod
    def rows(self, head: Head, sequence: Sequence, steps: np.ndarray, outputs: np.ndarray, actual: bool) -> Columns:
        """The table of predictions at some `steps` of a sequence, from their `table_outputs`.

        With `actual`, the input holds targets, and the table shows them.
        """

    def sequence_rows(self, pieces: Iterable[Columns]) -> Iterator[Columns]:
        """The table of `per=sequence`, from the pieces of `rows`. Each piece is of one sequence."""
        raise UserError(f"per=sequence is for text, and this run's task is {self.encoding.task}. Leave it out.")

    def table_outputs(self, outputs_TBK: Tensor, window: Window) -> np.ndarray:
        """[T,B,...]: what `rows` needs of a window's outputs. It is kept for every step of the input."""
        return outputs_TBK.numpy()

    def origins(self, sequences: list[Sequence], asked: Origins) -> list[Wanted]:
        """The steps from which the key `origins` says to predict. A sequence may be left out, or gain empty steps."""
        raise UserError(f"origins= is for forecasts, and this run's task is {self.encoding.task}. Leave it out.")

    def origins_figure(self, head: Head, wanted: list[Wanted], outputs: list[np.ndarray]) -> Figure | None:
        """The predictions from `origins`, as a figure. `outputs` are the head's at those steps."""
        return None

    def missing_future(self, sequences: list[Sequence], origins: list[int]) -> str | None:
        """A sentence on the known inputs that the predictions from `origins` need and lack, if there are any."""
        return None

    def why_not_generate(self) -> str | None:
        """The reason why the model cannot feed on its own output. With None, `next_inputs` is required."""
        return (
            f"was trained for {self.encoding.task}, and generate needs a language model or a forecaster. Use predict."
        )

    def next_inputs(self, head: Head, outputs_BK: np.ndarray, draw: Callable[[np.ndarray], int]) -> np.ndarray:
        """Each sequence's next input in generation, from its last outputs. `draw` samples from one row of logits."""
        raise NotImplementedError


def places(sequence: Sequence, steps: np.ndarray) -> Columns:
    """The columns with which every table of predictions begins: id, position and any time."""
    columns = {"id": np.full(len(steps), sequence.id, object), "position": steps + sequence.first}
    return columns if sequence.times is None else columns | {"time": sequence.shown_times(steps)}


def with_class_ids(window: Window) -> Window:
    """Encode targets that are ids of classes or tokens. A missing one is -1, and is not scored."""
    if window.targets is None:
        return window
    scored = window.scored & (window.targets >= 0)
    return replace(window, targets=np.where(scored, window.targets, 0).astype(np.int32), scored=scored)

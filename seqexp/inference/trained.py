"""A trained run, to use from Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, cast, get_args

import numpy as np

from seqexp.base.messages import log
from seqexp.config.components import typed
from seqexp.data.dataset import Sequence
from seqexp.data.labels import Label
from seqexp.errors import UserError
from seqexp.inference.activations import collect, gates_of
from seqexp.inference.generation import Sampling, continue_series, continue_text
from seqexp.inference.history import with_history
from seqexp.inference.inputs import new_data
from seqexp.inference.predictions import COLD_STEPS, ModelPredictor, tables
from seqexp.inference.residuals import read_residual_scale
from seqexp.inference.stream import Stream
from seqexp.runs.saved import Saved
from seqexp.tasks.task import Origins, Wanted
from seqexp.training.scoring import Scorer

if TYPE_CHECKING:
    from pandas import DataFrame

Per = Literal["step", "sequence"]


class Predictions(NamedTuple):
    """The model's outputs at the steps that were wanted of each sequence."""

    wanted: list[Wanted]
    outputs: list[np.ndarray]


def as_origins(origins: Any) -> Origins | None:
    """What the key `origins` asks of a task. None is for all steps."""
    if isinstance(origins, str) and origins in ("all", "last", "ends"):
        return None if origins == "all" else cast(Origins, origins)
    times = [str(time) for time in (origins if np.ndim(origins) else [origins])]
    if not times:
        raise UserError("origins=[] names no time. Give some, or origins=last.")
    return times


class TrainedModel:
    """A run's best weights, with its scaling or vocabulary and its carry policy.

    `sequences` is a list of [T,F] arrays or of strings, one such array, a DataFrame, or a `Path`.
    """

    def __init__(self, saved: Saved) -> None:
        self.saved, self.task, self.encoding = saved, saved.task, saved.encoding
        self.inputs = new_data(saved.task, saved.config)

    @cached_property
    def scorer(self) -> Scorer:
        """The model with its carry policy. The first use imports TensorFlow."""
        return self.saved.scorer()

    def ready(self) -> TrainedModel:
        """Read the weights now, so that a run without any is refused now."""
        assert self.scorer
        return self

    @property
    def features(self) -> list[str]:
        """The columns that it reads, in order."""
        return list(self.encoding.features)

    @property
    def targets(self) -> list[str]:
        """The columns that it predicts, in order."""
        return list(self.encoding.targets)

    @property
    def classes(self) -> list[Label]:
        """The classes or tokens, in the order of their probabilities."""
        vocabulary = self.encoding.vocabulary
        return list(vocabulary.tokens if vocabulary and self.encoding.predicts == "tokens" else self.encoding.classes)

    def predict(self, sequences: Any, history: Any = "auto") -> list[np.ndarray]:
        """Predict at every step. `history` is as for `predict_table`.

        Returns:
            For each sequence, [T,K] numbers in the data's units ([T,horizon,K] above 1), or probabilities.
        """
        read = with_history(self.saved, self.inputs.read(sequences), history)
        self._note_missing_future([sequence for sequence in read if len(sequence)])
        predictor = ModelPredictor(self.scorer)
        spans = [range(sequence.warmup, self.task.length(sequence)) for sequence in read]
        return [self.task.predict(predictor.head, outputs) for outputs in predictor.outputs(read, spans)]

    def predict_table(
        self, sequences: Any, origins: Any = "all", per: Per = "step", history: Any = "auto"
    ) -> DataFrame:
        """Predict as `seqexp predict` does: a table with ids, times and, where the truth is known, scores.

        Args:
            sequences: As for `predict`.
            origins: `all` steps; the `last` time that has a value; the series' own `ends`; a time, or a list of times.
            per: Of text, `sequence` gives a row for each line, with its score.
            history: The rows before these, in the same form; `none`; or `auto`, for the run's own data.
        """
        return self.table(
            with_history(self.saved, self.inputs.read(sequences), history, as_origins(origins)), origins, per
        )

    def activations(self, sequences: Any) -> list[dict[str, np.ndarray]]:
        """Read the gates: for each sequence, [T,H] for every gate and state, under names such as `layer0/update`.

        Under `task.channels=apart`, each sequence gives an entry for each of its targets in turn.
        """
        nothing = {name: np.zeros((0, size), np.float32) for name, size in self.scorer.model.captured_widths.items()}
        return [nothing | gates for gates in collect(self.scorer, self.inputs.read(sequences), gates_of)]

    def stream(self, state: Mapping[str, Any] | None = None) -> Stream:
        """Start to feed a new sequence step by step, or with an earlier stream's `state`, the rest of that one."""
        return Stream(self.scorer, self.inputs, state)

    def generate(self, start: Any = "", **sampling: Any) -> str | list[np.ndarray]:
        """Continue a text or some series, by feeding the model its own output.

        Args:
            start: A prompt, or sequences.
            sampling: `length`, and for text `temperature`, `top_k` and `seed`.

        Returns:
            The text after the prompt, or [length,K] for each sequence.
        """
        self.check_can_generate()
        keys = typed(Sampling, sampling)
        if self.encoding.vocabulary:
            return continue_text(self.scorer, self.encoding.vocabulary, start, keys)
        return list(continue_series(self.scorer, self.inputs.read(start), keys.length))

    def check_can_generate(self) -> None:
        """Refuse a run that cannot feed on its own output."""
        if reason := self.task.why_not_generate():
            raise UserError(f"{self.saved.name} {reason}")

    def predictions(self, sequences: list[Sequence], origins: Origins | None) -> Predictions:
        """Run the model once, over sequences that are read already. Without `origins`, for every scored step."""
        filled = [sequence for sequence in sequences if len(sequence)]
        if not filled:
            raise UserError("The input holds no step. Give data that does.")
        if origins:
            wanted = self.task.origins(filled, origins)
            return Predictions(wanted, ModelPredictor(self.scorer).outputs_at(wanted))
        self._note_missing_future(filled)
        spans = []
        for sequence in filled:
            length = self.task.length(sequence)
            spans.append(range(length - 1 if self.encoding.last_only else sequence.warmup, length))
        return Predictions(list(map(Wanted, filled, spans)), ModelPredictor(self.scorer).table_outputs(filled, spans))

    def tables(self, predictions: Predictions, per: Per = "step", cold_steps: int = COLD_STEPS) -> Iterator[DataFrame]:
        """The table of `predictions`, in parts."""
        if per not in get_args(Per):
            raise UserError(f"per={per}: it should be step or sequence.")
        rows = ModelPredictor(self.scorer).rows(*predictions, lambda: self._residual_scale, cold_steps)
        return tables(self.task.sequence_rows(rows) if per == "sequence" else rows)

    def table(self, sequences: list[Sequence], origins: Any = "all", per: Per = "step") -> DataFrame:
        """The whole table, for sequences that are read already."""
        import pandas as pd

        return pd.concat(self.tables(self.predictions(sequences, as_origins(origins)), per), ignore_index=True)

    def _note_missing_future(self, sequences: list[Sequence]) -> None:
        if missing := self.task.missing_future(sequences, [len(sequence) - 1 for sequence in sequences]):
            log.warning(f"{missing} Past the input's end, a usual value stands in.")

    @cached_property
    def _residual_scale(self) -> np.ndarray:
        return read_residual_scale(self.saved)

    def __repr__(self) -> str:
        return f"<seqexp model: {self.saved.name}, {self.encoding.task}>"

"""A trained run, to use from Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from seqexp.base.messages import log
from seqexp.config.components import typed
from seqexp.data.dataset import Sequence
from seqexp.data.labels import Label
from seqexp.errors import UserError
from seqexp.inference.activations import collect, gates_of
from seqexp.inference.generation import Sampling, continue_series, continue_text
from seqexp.inference.inputs import new_data
from seqexp.inference.predictions import COLD_STEPS, ModelPredictor, tables
from seqexp.inference.residuals import read_residual_scale
from seqexp.inference.stream import Stream
from seqexp.runs.saved import Saved
from seqexp.training.scoring import Scorer

if TYPE_CHECKING:
    from pandas import DataFrame

Origins = Literal["all", "last"]
Per = Literal["step", "sequence"]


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

    def predict(self, sequences: Any) -> list[np.ndarray]:
        """Predict at every step.

        Returns:
            For each sequence, [T,K] numbers in the data's units ([T,horizon,K] above 1), or probabilities.
        """
        read = self.inputs.read(sequences)
        self._origins([sequence for sequence in read if len(sequence)], "all")
        predictor = ModelPredictor(self.scorer)
        spans = [range(self.task.length(sequence)) for sequence in read]
        return [self.task.predict(predictor.head, outputs) for outputs in predictor.outputs(read, spans)]

    def predict_table(self, sequences: Any, origins: Origins = "all", per: Per = "step") -> DataFrame:
        """Predict as `seqexp predict` does: a table with ids, times and, where the truth is known, scores.

        Args:
            sequences: As for `predict`.
            origins: `last` gives only the forecast from each series' last known target.
            per: Of text, `sequence` gives a row for each line, with its score.
        """
        return self.table(self.inputs.read(sequences), origins, per)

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

    def tables(
        self, sequences: list[Sequence], origins: Origins = "all", per: Per = "step", cold_steps: int = COLD_STEPS
    ) -> Iterator[DataFrame]:
        """The table of predictions for sequences that are read already, in parts."""
        if per not in get_args(Per):
            raise UserError(f"per={per}: it should be step or sequence.")
        filled = [sequence for sequence in sequences if len(sequence)]
        steps = self._origins(filled, origins)
        rows = ModelPredictor(self.scorer).rows(filled, steps, lambda: self._residual_scale, cold_steps)
        return tables(self.task.sequence_rows(rows) if per == "sequence" else rows)

    def table(self, sequences: list[Sequence], origins: Origins = "all", per: Per = "step") -> DataFrame:
        """As `tables`, but whole."""
        import pandas as pd

        parts = list(self.tables(sequences, origins, per))
        if not parts:
            raise UserError("The input holds no step. Give data that does.")
        return pd.concat(parts, ignore_index=True)

    def _origins(self, sequences: list[Sequence], origins: Origins) -> list[int] | None:
        """The step of each sequence to predict from, or None for all."""
        if origins not in get_args(Origins):
            raise UserError(f"origins={origins}: it should be all or last.")
        if origins == "all":
            if missing := self.task.missing_future(sequences, [len(sequence) - 1 for sequence in sequences]):
                log.warning(f"{missing} Past the input's end, the training mean stands in.")
            return None
        steps = self.task.last_origins(sequences)
        if missing := self.task.missing_future(sequences, steps):
            raise UserError(
                f"{missing} Fill it in for every step, in rows at the series' end whose target is empty. "
                "An empty cell there is not taken for 0 or no."
            )
        return steps

    @cached_property
    def _residual_scale(self) -> np.ndarray:
        return read_residual_scale(self.saved)

    def __repr__(self) -> str:
        return f"<seqexp model: {self.saved.name}, {self.encoding.task}>"

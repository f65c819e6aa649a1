"""A trained run, to use from Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from seqexp.base.messages import log
from seqexp.config.components import typed
from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Label
from seqexp.errors import UserError
from seqexp.inference.activations import captured_widths, collect, gates_of
from seqexp.inference.generation import Sampling, check_can_generate, continued
from seqexp.inference.inputs import new_data
from seqexp.inference.origins import absent_future, last_origins
from seqexp.inference.predictions import outputs_of, prediction_table, tables
from seqexp.inference.residuals import read_usual_errors
from seqexp.inference.stream import Stream
from seqexp.runs.saved import Saved
from seqexp.training.scoring import Scorer

if TYPE_CHECKING:
    from pandas import DataFrame

Origins = Literal["all", "last"]


class TrainedModel:
    """A run's best weights, with its scaling or vocabulary and its carry policy.

    `sequences` is a list of [T,F] arrays or of strings, one such array, a DataFrame, or a `Path`.
    """

    def __init__(self, saved: Saved) -> None:
        self.saved, self.encoding, self.inputs = saved, saved.encoding, new_data(saved.encoding, saved.config)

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
        return list(self.encoding.classes or self.encoding.step_names(np.arange(self.encoding.outputs)))

    def predict(self, sequences: Any) -> list[np.ndarray]:
        """Predict at every step.

        Returns:
            For each sequence, [T,K] numbers in the data's units ([T,horizon,K] above 1), or probabilities.
        """
        read = self.inputs.read(sequences)
        self._origins([one for one in read if len(one)], "all")
        return list(map(self.scorer.model.predict, outputs_of(self.scorer, read)))

    def predict_table(self, sequences: Any, origins: Origins = "all") -> DataFrame:
        """Predict as `seqexp predict` does: a table with ids, times and, where the truth is known, scores.

        Args:
            sequences: As for `predict`.
            origins: `last` gives only the forecast from each series' last known target.
        """
        return self.table(self.inputs.read(sequences), origins)

    def activations(self, sequences: Any) -> list[dict[str, np.ndarray]]:
        """Read the gates: for each sequence, [T,H] for every gate and state, under names such as `layer0/update`.

        Under `task.channels=apart`, each sequence gives an entry for each of its targets in turn.
        """
        nothing = {name: np.zeros((0, size), np.float32) for name, size in captured_widths(self.scorer.model).items()}
        return [nothing | one for one in collect(self.scorer, self.inputs.read(sequences), gates_of)]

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
        check_can_generate(self.encoding, self.saved.name)
        return continued(self.inputs, self.scorer, start, typed(Sampling, sampling))

    def tables(self, sequences: list[Sequence], origins: Origins = "all") -> Iterator[DataFrame]:
        """The table of predictions for sequences that are read already, in parts."""
        filled = [sequence for sequence in sequences if len(sequence)]
        steps = self._origins(filled, origins)
        table = prediction_table(self.encoding, self.scorer.model.head)
        table.origins = steps
        return tables(table.pieces(self.scorer, filled, lambda: self._usual_errors))

    def table(self, sequences: list[Sequence], origins: Origins = "all") -> DataFrame:
        """As `tables`, but whole."""
        import pandas as pd

        if not (parts := list(self.tables(sequences, origins))):
            raise UserError("The input holds no step. Give data that does.")
        return pd.concat(parts, ignore_index=True)

    def _origins(self, sequences: list[Sequence], origins: Origins) -> list[int] | None:
        """The step of each sequence to predict from, or None for all."""
        if origins not in get_args(Origins):
            raise UserError(f"origins={origins}: it should be all or last.")
        steps = last_origins(self.encoding, sequences) if origins == "last" else [len(one) - 1 for one in sequences]
        if absent := absent_future(self.encoding, sequences, steps):
            if origins == "last":
                raise UserError(
                    f"{absent} Fill it in for every step, in rows at the series' end whose target is empty. "
                    "An empty cell there is not taken for 0 or no."
                )
            log.warning(f"{absent} Past the input's end, the training mean stands in.")
        return steps if origins == "last" else None

    @cached_property
    def _usual_errors(self) -> np.ndarray:
        return read_usual_errors(self.saved)

    def __repr__(self) -> str:
        return f"<seqexp model: {self.saved.name}, {self.encoding.task}>"

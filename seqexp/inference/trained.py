"""A trained run, to use from Python."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from seqexp.config.components import typed
from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Label
from seqexp.errors import UserError
from seqexp.inference.activations import captured_names, collect, gates_of
from seqexp.inference.generation import Sampling, check_can_generate, continue_series, continue_text
from seqexp.inference.inputs import Inputs
from seqexp.inference.predictions import outputs_of, prediction_tables
from seqexp.inference.spread import read_spread
from seqexp.inference.stream import Stream
from seqexp.runs.saved import Saved

if TYPE_CHECKING:
    from pandas import DataFrame

    from seqexp.training.scoring import Scorer


class TrainedModel:
    """A run's best weights, with its scaling or vocabulary and its carry policy.

    `sequences` is a list of [T,F] arrays or of strings, one such array, a DataFrame, or a `Path`.
    """

    def __init__(self, saved: Saved) -> None:
        self.saved, self.encoding, self.inputs = saved, saved.encoding, Inputs(saved)

    @cached_property
    def scorer(self) -> Scorer:
        """This imports TensorFlow."""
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
        return list(self.encoding.vocabulary.tokens if self.encoding.vocabulary else self.encoding.classes)

    def predict(self, sequences: Any) -> list[np.ndarray]:
        """For each sequence, [T,K] numbers in the data's units ([T,horizon,K] above 1), or probabilities."""
        return outputs_of(self.scorer, self.inputs.read(sequences))

    def predict_table(self, sequences: Any) -> DataFrame:
        """The table that `seqexp predict` writes: with ids, times and, where the truth is known, scores."""
        return self.table(self.inputs.read(sequences))

    def activations(self, sequences: Any) -> list[dict[str, np.ndarray]]:
        """For each sequence, [T,H] for every gate and state, under names such as `layer0/update`."""
        model = self.scorer.model
        nothing = np.zeros((0, model.cell.size), np.float32)
        found = collect(self.scorer, self.inputs.read(sequences), gates_of)
        return [{name: one.get(name, nothing) for name in captured_names(model)} for one in found]

    def stream(self, state: Mapping[str, Any] | None = None) -> Stream:
        """A new sequence, or with an earlier stream's `state`, the rest of that one."""
        return Stream(self.scorer, self.inputs, state)

    def generate(self, start: Any = "", **sampling: Any) -> str | list[np.ndarray]:
        """Continue a prompt, or each sequence as [length,K]. Takes `length`, `temperature`, `top_k` and `seed`."""
        check_can_generate(self.encoding, self.saved.name)
        settings = typed(Sampling, sampling)
        if not self.encoding.vocabulary:
            return list(continue_series(self.scorer, self.inputs.read(start), settings.length))
        if not isinstance(start, str):
            raise UserError("This run reads text. Give the prompt as a string.")
        return continue_text(self.scorer, start, settings)

    def tables(self, sequences: list[Sequence]) -> Iterator[DataFrame]:
        return prediction_tables(self.scorer, sequences, lambda: self._spread)

    def table(self, sequences: list[Sequence]) -> DataFrame:
        import pandas as pd

        if not (parts := list(self.tables(sequences))):
            raise UserError("The input holds no step. Give data that does.")
        return pd.concat(parts, ignore_index=True)

    @cached_property
    def _spread(self) -> np.ndarray:
        return read_spread(self.saved)

    def __repr__(self) -> str:
        return f"<seqexp model: {self.saved.name}, {self.encoding.task}>"

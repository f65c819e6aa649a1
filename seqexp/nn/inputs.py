"""The model's first part, which turns a window's inputs into the vectors that the first block reads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.data.encoding import Encoding
from seqexp.nn.cell import Weight
from seqexp.nn.head import Head
from seqexp.nn.passes import ModelState, Pass, Steps
from seqexp.nn.readout import Readout
from seqexp.nn.settings import ModelSettings


@dataclass(frozen=True)
class Inputs(ABC):
    """How a model with these `settings` reads data of this `encoding`."""

    encoding: Encoding
    settings: ModelSettings

    @property
    @abstractmethod
    def width(self) -> int:
        """The numbers that it gives at each step."""

    @property
    def lane_encoding(self) -> Encoding:
        """The encoding of what one lane holds, which the head is built for."""
        return self.encoding

    @property
    def lane_columns(self) -> np.ndarray:
        """[lanes, F']: the features that each of a sequence's lanes takes. By default one lane takes them all."""
        return np.arange(len(self.encoding.features))[None]

    @property
    def context_steps(self) -> int:
        """The latest values that it keeps as data, beside the cells' state."""
        return 0

    def weights(self) -> dict[str, Weight]:
        """Declare its weights, by name."""
        return {}

    def initial_state(self, lanes: int) -> ModelState:
        """What it keeps from window to window, at a sequence's start."""
        return {}

    def remembered(self, steps: Steps) -> ModelState:
        """That state after these steps, for lanes that begin in mid-sequence."""
        return {}

    def readout(self, head: Head) -> Readout:
        """The way from the last block to `head`."""
        return Readout(head)

    def noise(self, rng: np.random.Generator, *shape: int) -> np.ndarray:
        """Random encoded inputs for steps of this `shape`, to check the model on."""
        encoding = self.encoding
        if encoding.vocabulary:
            return rng.integers(len(encoding.vocabulary), size=shape, dtype=np.int64)
        noise = rng.standard_normal((*shape, len(encoding.features)), np.float32)
        for name, levels in encoding.categories.items():
            noise[..., encoding.features.index(name)] = rng.integers(len(levels) + 1, size=shape)
        return noise

    @abstractmethod
    def __call__(self, run: Pass) -> Tensor:
        """[T,B,width] for the window of `run`."""


class TokenInputs(Inputs):
    """An embedding of each token."""

    @property
    def width(self) -> int:
        return self.settings.token_width

    def weights(self) -> dict[str, Weight]:
        return {"embedding": Weight((self.encoding.outputs, self.width))}

    def __call__(self, run: Pass) -> Tensor:
        return run.lookup("embedding", run.masked(run.steps.inputs))


@dataclass(frozen=True)
class Columns:
    """Reads some features of a step: the numbers as they are, and after them an embedding of each category.

    An embedding's first row is for the values that training never saw. It starts at zero, which favours no level.
    """

    numbers: list[int]
    categories: dict[int, tuple[int, int]]
    """The place of each, and the shape of its embedding."""
    prefix: str

    @classmethod
    def of(
        cls, encoding: Encoding, settings: ModelSettings, given: Sequence[str], left_out: Sequence[str], prefix: str
    ) -> Columns:
        """For steps that hold the features `given`. `prefix` begins the names of the embeddings."""
        numbers, categories = [], {}
        skipped = set(left_out)
        for index, name in enumerate(given):
            if name in encoding.categories:
                rows = len(encoding.categories[name]) + 1
                categories[index] = rows, settings.embedding or min(round(2 * rows**0.5), settings.widths[0])
            elif name not in skipped:
                numbers.append(index)
        return cls(numbers, categories, prefix)

    @property
    def width(self) -> int:
        """The numbers that it gives at each step."""
        return len(self.numbers) + sum(width for _, width in self.categories.values())

    def weights(self) -> dict[str, Weight]:
        """Declare the embeddings."""

        def start(drawn: np.ndarray) -> np.ndarray:
            return np.vstack([np.zeros_like(drawn[:1]), drawn[1:]])

        return {f"{self.prefix}{at}/embedding": Weight(shape, start, 1.0) for at, shape in self.categories.items()}

    def __call__(self, run: Pass, values: Tensor) -> Tensor:
        """[...,F] as [...,width]."""
        parts = [tf.gather(values, np.array(self.numbers, np.int32), axis=-1)]
        for at, (rows, _) in self.categories.items():
            codes = tf.cast(values[..., at], tf.int32)
            parts.append(run.lookup(f"{self.prefix}{at}/embedding", tf.where((codes > 0) & (codes < rows), codes, 0)))
        return tf.concat(parts, -1)


class ColumnInputs(Inputs):
    """Every feature, as `Columns` reads it."""

    @cached_property
    def columns(self) -> Columns:
        """What it reads of a step."""
        return Columns.of(self.encoding, self.settings, self.encoding.features, (), "category")

    @property
    def width(self) -> int:
        return self.columns.width

    def weights(self) -> dict[str, Weight]:
        return self.columns.weights()

    def __call__(self, run: Pass) -> Tensor:
        inputs_TBF = run.masked(run.steps.inputs)
        return self.columns(run, inputs_TBF) if self.columns.categories else inputs_TBF


def default_inputs(encoding: Encoding, settings: ModelSettings) -> Inputs:
    """An embedding for text, and otherwise the columns."""
    return TokenInputs(encoding, settings) if encoding.vocabulary else ColumnInputs(encoding, settings)

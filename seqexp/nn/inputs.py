"""The model's first part, which turns a window's inputs into the vectors that the first block reads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property, singledispatch

import numpy as np

from seqexp.data.encoding import Encoding
from seqexp.data.encoding_kinds import TextEncoding
from seqexp.nn.cell import Weight
from seqexp.nn.passes import Pass
from seqexp.nn.runtime import Tensor, tf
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

    def weights(self) -> dict[str, Weight]:
        """Declare its weights, by name."""
        return {}

    @abstractmethod
    def __call__(self, run: Pass) -> Tensor:
        """[T,B,width] for the window of `run`."""

    @abstractmethod
    def noise(self, rng: np.random.Generator, steps: int, lanes: int) -> np.ndarray:
        """Random inputs, of the type and shape that an export takes."""


class TokenInputs(Inputs):
    """An embedding of each token."""

    @property
    def width(self) -> int:
        return self.settings.token_width

    def weights(self) -> dict[str, Weight]:
        return {"embedding": Weight((self.encoding.outputs, self.width))}

    def __call__(self, run: Pass) -> Tensor:
        return run.lookup("embedding", run.masked(run.steps.inputs))

    def noise(self, rng: np.random.Generator, steps: int, lanes: int) -> np.ndarray:
        return rng.integers(self.encoding.outputs, size=(steps, lanes), dtype=np.int64)


class ColumnInputs(Inputs):
    """The standardised numbers as they are, and after them an embedding of each category.

    An embedding's first row is for the values that training never saw. It starts at zero, which favours no level.
    """

    @cached_property
    def categories(self) -> dict[int, tuple[int, int]]:
        """For each feature that is a category: the shape of its embedding."""
        rows = {
            self.encoding.features.index(name): len(levels) + 1 for name, levels in self.encoding.categories.items()
        }
        widest = self.settings.widths[0]
        return {at: (n, self.settings.embedding or min(round(2 * n**0.5), widest)) for at, n in sorted(rows.items())}

    @property
    def width(self) -> int:
        return len(self.encoding.features) + sum(width - 1 for _, width in self.categories.values())

    def weights(self) -> dict[str, Weight]:
        def start(drawn: np.ndarray) -> np.ndarray:
            return np.vstack([np.zeros_like(drawn[:1]), drawn[1:]])

        return {f"category{at}/embedding": Weight(shape, start, 1.0) for at, shape in self.categories.items()}

    def __call__(self, run: Pass) -> Tensor:
        inputs_TBF = run.masked(run.steps.inputs)
        if not self.categories:
            return inputs_TBF
        numbers = [at for at in range(len(self.encoding.features)) if at not in self.categories]
        parts = [tf.gather(inputs_TBF, np.array(numbers, np.int32), axis=-1)]
        for at, (rows, _) in self.categories.items():
            codes_TB = tf.cast(inputs_TBF[..., at], tf.int32)
            parts.append(
                run.lookup(f"category{at}/embedding", tf.where((codes_TB > 0) & (codes_TB < rows), codes_TB, 0))
            )
        return tf.concat(parts, -1)

    def noise(self, rng: np.random.Generator, steps: int, lanes: int) -> np.ndarray:
        noise_TBF = rng.standard_normal((steps, lanes, len(self.encoding.features)), np.float32)
        for at, (rows, _) in self.categories.items():
            noise_TBF[..., at] = rng.integers(rows, size=(steps, lanes))
        return noise_TBF


@singledispatch
def inputs_for(encoding: Encoding, settings: ModelSettings) -> Inputs:
    """The inputs that read data of this encoding."""
    return ColumnInputs(encoding, settings)


inputs_for.register(TextEncoding, TokenInputs)

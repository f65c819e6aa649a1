"""The model's first part, which turns a window's inputs into the vectors that the first block reads."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from seqexp.data.encoding import Encoding
from seqexp.nn.cell import Weight
from seqexp.nn.passes import Pass
from seqexp.nn.runtime import Tensor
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
        return self.settings.hidden

    def weights(self) -> dict[str, Weight]:
        return {"embedding": Weight((self.encoding.outputs, self.width))}

    def __call__(self, run: Pass) -> Tensor:
        return run.lookup("embedding", run.masked(run.steps.inputs))

    def noise(self, rng: np.random.Generator, steps: int, lanes: int) -> np.ndarray:
        return rng.integers(self.encoding.outputs, size=(steps, lanes), dtype=np.int64)


class NumberInputs(Inputs):
    """The standardised features, as they are."""

    @property
    def width(self) -> int:
        return len(self.encoding.features)

    def __call__(self, run: Pass) -> Tensor:
        return run.masked(run.steps.inputs)

    def noise(self, rng: np.random.Generator, steps: int, lanes: int) -> np.ndarray:
        return rng.standard_normal((steps, lanes, self.width), np.float32)

"""Carry policies: where the state is reset."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np

from seqexp.base.bounds import Probability, Whole
from seqexp.data.window import Window
from seqexp.errors import UserError


@dataclass(frozen=True)
class Setting:
    """What a policy may know beside the window."""

    window: int
    """The run's `batching.window`. After training, the windows at hand may have any length."""
    end_of_sentence: int | None
    rng: np.random.Generator | None = None
    """Set in training only, and seeded by the run's seed and the window's place."""


@dataclass(frozen=True, kw_only=True)
class Carry(ABC):
    """An option of the `carry` group. Under every policy the state is reset where a sequence starts."""

    initial: Literal["zeros", "learned"] = "zeros"
    burn_in: Whole = 0

    @abstractmethod
    def cuts(self, window: Window, setting: Setting) -> np.ndarray:
        """[T,B]: the further steps before which this policy resets the state."""

    def check(self, setting: Setting) -> None:  # noqa: B027 (most policies suit any data)
        """Raise a UserError if the policy has no meaning for this data."""

    def resets(self, window: Window, setting: Setting) -> np.ndarray:
        return window.valid & (window.start | self.cuts(window, setting))


class Stateful(Carry):
    def cuts(self, window: Window, setting: Setting) -> np.ndarray:
        return np.zeros_like(window.valid)


class Stateless(Carry):
    def check(self, setting: Setting) -> None:
        if self.burn_in >= setting.window:
            raise UserError(
                f"carry.burn_in={self.burn_in} leaves no target to train on: carry=stateless resets the state every "
                f"batching.window={setting.window} steps. Lower the one, or raise the other."
            )

    def cuts(self, window: Window, setting: Setting) -> np.ndarray:
        if setting.rng is None:  # by position, so that no result depends on how the steps are batched or fed
            return window.position % setting.window == 0
        return _first_step(window)


class Sentence(Carry):
    def check(self, setting: Setting) -> None:
        if setting.end_of_sentence is None:
            raise UserError("carry=sentence needs text, and this data is numbers. Use carry=stateful.")

    def cuts(self, window: Window, setting: Setting) -> np.ndarray:
        return window.inputs == setting.end_of_sentence


@dataclass(frozen=True, kw_only=True)
class Random(Carry):
    probability: Probability = 0.1

    def cuts(self, window: Window, setting: Setting) -> np.ndarray:
        if setting.rng is None:
            return np.zeros_like(window.valid)
        return _first_step(window) & (setting.rng.random(window.valid.shape[1]) < self.probability)


def _first_step(window: Window) -> np.ndarray:
    first = np.zeros_like(window.valid)
    first[0] = True
    return first


def ages(valid: np.ndarray, resets: np.ndarray, before: np.ndarray) -> np.ndarray:
    """[T,B]: the real steps since the lane's last reset, this one included. `before` is the last window's last row."""
    total = before + np.cumsum(valid, axis=0)
    return total - np.maximum.accumulate(np.where(resets, total - 1, 0), axis=0)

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
    """Set in training only, and seeded by the run's seed and the epoch. A checkpoint holds its state."""
    overlap: int = 0
    """In training, the steps that `batching.stride` runs again. A policy sees only the new ones, as its window."""


@dataclass(frozen=True, kw_only=True)
class Carry(ABC):
    """Decides where the recurrent state is reset, and so how far back the model can remember.

    Subclass it, and write `cuts`. Under every policy the state is reset where a sequence starts. Each field is a
    config key under `carry.`.

    Args:
        initial: The state after a reset.
        burn_in: Steps after each reset that are left out of the training loss. Evaluation still scores them.
    """

    initial: Literal["zeros", "learned"] = "zeros"
    burn_in: Whole = 0

    @abstractmethod
    def cuts(self, window: Window, setting: Setting) -> np.ndarray:
        """Choose the steps before which the state is reset, beside each sequence's first.

        The choice must follow from the arguments alone: a resumed run does not call it again for earlier windows.

        Args:
            window: T steps of B lanes.
            setting: What else is known, such as the random numbers of training.

        Returns:
            [T,B] booleans. Those on padding are ignored.
        """

    def check(self, setting: Setting) -> None:  # noqa: B027 (most policies suit any data)
        """Raise a UserError if the policy has no meaning for this data."""

    def resets(self, window: Window, setting: Setting) -> np.ndarray:
        """Mark every reset, as [T,B] booleans: each sequence's first step, and the `cuts` that are on real steps."""
        return window.valid & (window.start | self.cuts(window, setting))


class Stateful(Carry):
    """Carries the state through the whole of a sequence, from window to window."""

    def cuts(self, window: Window, setting: Setting) -> np.ndarray:
        """Cut nowhere."""
        return np.zeros_like(window.valid)


class Stateless(Carry):
    """Resets the state at every window, so that the model remembers one window at most."""

    def check(self, setting: Setting) -> None:
        """Refuse windows that overlap, and a burn-in that fills the window."""
        if setting.overlap:
            raise UserError(
                f"carry=stateless begins each window afresh, and batching.stride={setting.window - setting.overlap} "
                "has it go on from the one before. Leave the stride out, or use carry=stateful or carry=random."
            )
        if self.burn_in >= setting.window:
            raise UserError(
                f"carry.burn_in={self.burn_in} leaves no target to train on: carry=stateless resets the state every "
                f"batching.window={setting.window} steps. Lower the one, or raise the other."
            )

    def cuts(self, window: Window, setting: Setting) -> np.ndarray:
        """Cut at the window's first step; after training, at every multiple of the run's window."""
        if setting.rng is None:  # by position, so that no result depends on how the steps are batched or fed
            return window.position % setting.window == 0
        return _first_step(window)


class Sentence(Carry):
    """Resets the state between the sentences of a text."""

    def check(self, setting: Setting) -> None:
        """Refuse data that is not text."""
        if setting.end_of_sentence is None:
            raise UserError("carry=sentence needs text, and this data is numbers. Use carry=stateful.")

    def cuts(self, window: Window, setting: Setting) -> np.ndarray:
        """Cut where the input is the end-of-sentence token."""
        return window.inputs == setting.end_of_sentence


@dataclass(frozen=True, kw_only=True)
class Random(Carry):
    """Also resets lanes at random at a window's first step, in training only.

    Args:
        probability: Probability of resetting a lane at each window.
    """

    probability: Probability = 0.1

    def cuts(self, window: Window, setting: Setting) -> np.ndarray:
        """Draw the lanes to cut."""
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

"""What every export computes, (inputs, state) → (outputs, next_state), and the check that it does."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from seqexp.errors import RunError
from seqexp.nn.model import Model
from seqexp.nn.passes import Pass, Steps
from seqexp.nn.products import Multiply, matmul
from seqexp.nn.runtime import Tensor, tf

Exported = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""An export, read back from its files."""
TOLERANCE = 1e-4
"""As a share of the largest expected number, or of 1 if that is larger."""


class Sample(NamedTuple):
    """What an export is given."""

    inputs: np.ndarray
    """[T,B] token ids, or [T,B,F] standardised features."""
    state: np.ndarray
    """[S,B,H]: each layer's parts of the state, in turn. One that is narrower than the widest ends in zeros."""


def state_names(model: Model) -> list[str]:
    """The parts of the state, in the order in which an export stacks them."""
    return list(model.initial_state(1))


def initial_state(model: Model, lanes: int) -> np.ndarray:
    """[S,B,H]: what a reset gives."""
    return _stacked(list(model.initial_state(lanes).values())).numpy()


def _stacked(parts: list[Tensor]) -> Tensor:
    widest = max(part.shape[1] for part in parts)
    return tf.stack([tf.pad(part, [[0, 0], [0, widest - part.shape[1]]]) for part in parts])


def forward(
    model: Model, inputs: Tensor, state_SBH: Tensor, valid_TB: Tensor = None, multiply: Multiply = matmul
) -> tuple[Tensor, Tensor]:
    """The trained model, with no resets and with its state in one tensor."""
    valid_TB = tf.fill(tf.shape(inputs)[:2], True) if valid_TB is None else tf.convert_to_tensor(valid_TB)
    widths = {name: part.shape[1] for name, part in model.initial_state(1).items()}
    state = {name: part[:, :width] for (name, width), part in zip(widths.items(), tf.unstack(state_SBH), strict=True)}
    steps = Steps(tf.convert_to_tensor(inputs), valid_TB, tf.zeros_like(valid_TB))
    unrolled = model.unroll(model.begin(Pass, steps, state, multiply=multiply))
    return model.outputs(unrolled), _stacked([unrolled.state[name] for name in widths])


def sample(model: Model, steps: int, lanes: int) -> Sample:
    """Seeded noise, so that an export needs none of the run's data and gives none away. Lane 0 starts afresh."""
    rng, state = np.random.default_rng([steps, lanes]), initial_state(model, lanes)
    state[:, 1:] = rng.uniform(-1, 1, state[:, 1:].shape)
    return Sample(model.inputs.noise(rng, steps, lanes), state)


def check(model: Model, exported: Exported) -> float:
    """The largest difference from the trained model, over several lengths and batch sizes. Too large a one raises."""
    largest = 0.0
    for steps, lanes in ((1, 1), (12, 3), (5, 8)):
        given = sample(model, steps, lanes)
        for name, got, expected in zip(
            ("outputs", "next_state"), exported(*given), forward(model, *given), strict=True
        ):
            expected = expected.numpy()
            difference = float(abs(got - expected).max()) if got.shape == expected.shape else np.inf
            if not difference <= TOLERANCE * max(abs(expected).max(), 1):
                raise RunError(
                    f"The export failed its check, and nothing was written: for {steps} steps of {lanes} lanes, "
                    f"`{name}` differs from the trained model's by {difference:.2g}."
                )
            largest = max(largest, difference)
    return largest

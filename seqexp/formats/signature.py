"""What every export computes, (inputs, state) → (outputs, next_state), and the check that it does."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from seqexp.errors import RunError

if TYPE_CHECKING:
    from seqexp.nn.cell import Multiply
    from seqexp.nn.model import Model
    from seqexp.nn.runtime import Tensor

Exported = Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
"""An export, read back from its files."""
TOLERANCE = 1e-4
"""As a share of the largest expected number, or of 1 if that is larger."""


class Sample(NamedTuple):
    inputs: np.ndarray
    """[T,B] token ids, or [T,B,F] standardised features."""
    state: np.ndarray
    """[S,B,H]: each layer's parts of the state, in turn."""


def state_names(model: Model) -> list[str]:
    return [f"{layer}/{name}" for layer in model.layers for name in model.cell.state_names]


def initial_state(model: Model, lanes: int) -> np.ndarray:
    state = model.initial_state(lanes)
    return np.stack([state[name] for name in state_names(model)])


def forward(
    model: Model, inputs: Tensor, state_SBH: Tensor, valid_TB: Tensor = None, multiply: Multiply | None = None
) -> tuple[Tensor, Tensor]:
    """The trained model, with no resets and with its state in one tensor."""
    from seqexp.nn.runtime import tf

    valid_TB = tf.fill(tf.shape(inputs)[:2], True) if valid_TB is None else tf.convert_to_tensor(valid_TB)
    names = state_names(model)
    state = dict(zip(names, tf.unstack(state_SBH), strict=True))
    unrolled = model.unroll(
        tf.convert_to_tensor(inputs), valid_TB, tf.zeros_like(valid_TB), state, multiply or tf.matmul
    )
    return model.head.outputs(unrolled.hidden), tf.stack([unrolled.state[name] for name in names])


def sample(model: Model, steps: int, lanes: int) -> Sample:
    """Seeded noise, so that an export needs none of the run's data and gives none away. Lane 0 starts afresh."""
    rng, encoding = np.random.default_rng([steps, lanes]), model.encoding
    state = initial_state(model, lanes)
    state[:, 1:] = rng.uniform(-1, 1, state[:, 1:].shape)
    if encoding.vocabulary:
        return Sample(rng.integers(len(encoding.vocabulary), size=(steps, lanes), dtype=np.int64), state)
    return Sample(rng.standard_normal((steps, lanes, len(encoding.features)), np.float32), state)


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

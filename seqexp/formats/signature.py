"""What every export computes, (inputs, state) → (outputs, next_state), and the check that it does."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.errors import RunError
from seqexp.nn.model import Model
from seqexp.nn.passes import Pass, Steps
from seqexp.nn.products import Multiply, matmul

Exported = Callable[..., tuple[np.ndarray, np.ndarray]]
"""An export, read back from its files."""
RESULTS = ("outputs", "next_state")
TOLERANCE = 1e-4
"""As a fraction of the largest expected number, or of 1 if that is larger."""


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
    state = model.initial_state(lanes * len(model.inputs.lane_columns))
    return _stacked([tf.reshape(part, (lanes, -1)) for part in state.values()]).numpy()


def _stacked(parts: list[Tensor]) -> Tensor:
    widest = max(part.shape[1] for part in parts)
    return tf.stack([tf.pad(part, [[0, 0], [0, widest - part.shape[1]]]) for part in parts])


def forward(
    model: Model,
    inputs: Tensor,
    state_SBH: Tensor,
    valid_TB: Tensor = None,
    multiply: Multiply = matmul,
    future: Tensor = (),
) -> tuple[Tensor, Tensor]:
    """The trained model, with no resets and its state in one tensor. Targets forecast apart share a lane."""
    count = len(model.inputs.lane_columns)
    inputs = tf.convert_to_tensor(inputs)
    if count > 1:
        numbers_TBK = tf.zeros_like(inputs[..., :1]) + np.arange(1, count + 1, dtype=np.float32)
        inputs = tf.gather(tf.concat([inputs, numbers_TBK], -1), model.inputs.lane_columns, axis=-1)
        inputs = tf.reshape(inputs, (tf.shape(inputs)[0], -1, inputs.shape[-1]))
        future = tf.nest.map_structure(lambda known: tf.repeat(known, count, axis=1), future)
    valid_TB = tf.fill(tf.shape(inputs)[:2], True) if valid_TB is None else tf.convert_to_tensor(valid_TB)
    widths = {name: part.shape[1] for name, part in model.initial_state(1).items()}
    parts = zip(widths.items(), tf.unstack(state_SBH), strict=True)
    state = {name: tf.reshape(part[:, : count * width], (-1, width)) for (name, width), part in parts}
    steps = Steps(inputs, valid_TB, tf.zeros_like(valid_TB), future=future)
    unrolled = model.unroll(model.begin(Pass, steps, state, multiply=multiply))
    outputs_TBK = model.outputs(unrolled)
    if count > 1:
        length, horizon = tf.shape(inputs)[0], model.encoding.horizon
        by_lead = tf.reshape(outputs_TBK, (length, -1, count, horizon, model.head.width // horizon))
        outputs_TBK = tf.reshape(tf.transpose(by_lead, (0, 1, 3, 2, 4)), (length, -1, count * model.head.width))
    after = [tf.reshape(unrolled.state[name], (-1, count * width)) for name, width in widths.items()]
    return outputs_TBK, _stacked(after)


def sample(model: Model, steps: int, lanes: int) -> Sample:
    """Seeded noise, so that an export needs none of the run's data and gives none away. Lane 0 starts afresh."""
    rng = np.random.default_rng([steps, lanes])
    state = initial_state(model, lanes)
    state[:, 1:] = rng.uniform(-1, 1, state[:, 1:].shape)
    return Sample(model.inputs.noise(rng, steps, lanes), state)


def sample_future(model: Model, steps: int, lanes: int) -> dict[str, np.ndarray]:
    """The further argument of a forecaster with known inputs: `future`, their [T,B,horizon,N] values at each lead."""
    if not model.encoding.known:
        return {}
    noise = model.inputs.noise(np.random.default_rng([steps, lanes, 1]), steps, lanes, model.encoding.horizon)
    return {"future": noise[..., model.encoding.known_features]}


def check(model: Model, exported: Exported) -> float:
    """The largest difference from the trained model, over several lengths and batch sizes. Too large a one raises."""
    largest = 0.0
    for steps, lanes in ((1, 1), (12, 3), (5, 8)):
        given = sample(model, steps, lanes)
        known: dict[str, Any] = sample_future(model, steps, lanes)
        results = exported(*given, **known)
        for name, got, expected in zip(RESULTS, results, forward(model, *given, **known), strict=True):
            expected = expected.numpy()
            difference = float(abs(got - expected).max()) if got.shape == expected.shape else np.inf
            if not difference <= TOLERANCE * max(abs(expected).max(), 1):
                raise RunError(
                    f"The export failed its check, and nothing was written: for {steps} steps of {lanes} lanes, "
                    f"`{name}` differs from the trained model's by {difference:.2g}."
                )
            largest = max(largest, difference)
    return largest

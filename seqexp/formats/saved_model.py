"""`format=saved_model`: the model's own graph, for any cell."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from seqexp.backend.runtime import Tensor, tf
from seqexp.formats.signature import RESULTS, Exported, forward, sample, sample_future
from seqexp.nn.model import Model

FILES = ("assets", "variables", "fingerprint.pb", "saved_model.pb")


def write(model: Model, folder: Path, description: dict[str, Any]) -> None:
    """Write the SavedModel."""

    def serve(inputs: Tensor, state: Tensor, *known: Tensor) -> dict[str, Tensor]:
        results = forward(model, inputs, state, future=known[0] if known else ())
        return dict(zip(RESULTS, results, strict=True))

    inputs, state = sample(model, 1, 1)
    specs = [
        tf.TensorSpec((None, None, *inputs.shape[2:]), inputs.dtype, name="inputs"),
        tf.TensorSpec((len(state), None, state.shape[2]), state.dtype, name="state"),
    ]
    for name, future in sample_future(model, 1, 1).items():
        specs.append(tf.TensorSpec((None, None, *future.shape[2:]), name=name))
    module = tf.Module()
    module.weights = dict(model.weights)
    module.__call__ = tf.function(serve, input_signature=specs, autograph=False)
    try:
        tf.saved_model.save(module, str(folder), signatures=module.__call__)
    except tf.errors.OpError as error:  # how TensorFlow reports a full disk
        raise OSError(error.message) from None


def read(folder: Path) -> Exported:
    """Load it again, for the check."""
    loaded = tf.saved_model.load(str(folder))

    def run(inputs: np.ndarray, state: np.ndarray, **known: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        given = tf.nest.map_structure(tf.constant, {"inputs": inputs, "state": state, **known})
        results = loaded.signatures["serving_default"](**given)
        return results["outputs"].numpy(), results["next_state"].numpy()

    return run

"""`format=saved_model`: the model's own graph, for any cell."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from seqexp.formats.signature import Exported, forward, state_names

if TYPE_CHECKING:
    from seqexp.nn.model import Model
    from seqexp.nn.runtime import Tensor

FILES = ("assets", "variables", "fingerprint.pb", "saved_model.pb")


def write(model: Model, folder: Path, description: dict[str, Any]) -> None:
    from seqexp.nn.runtime import tf

    def serve(inputs: Tensor, state: Tensor) -> dict[str, Tensor]:
        return dict(zip(("outputs", "next_state"), forward(model, inputs, state), strict=True))

    encoding = model.encoding
    read = ((None, None), tf.int64) if encoding.vocabulary else ((None, None, len(encoding.features)), tf.float32)
    state = (len(state_names(model)), None, model.cell.size)
    specs = [tf.TensorSpec(*read, name="inputs"), tf.TensorSpec(state, tf.float32, name="state")]
    module = tf.Module()
    module.weights = dict(model.weights)
    module.__call__ = tf.function(serve, input_signature=specs, autograph=False)
    try:
        tf.saved_model.save(module, str(folder), signatures=module.__call__)
    except tf.errors.OpError as error:  # how TensorFlow reports a full disk
        raise OSError(error.message) from None


def read(folder: Path) -> Exported:
    from seqexp.nn.runtime import tf

    loaded = tf.saved_model.load(str(folder))

    def run(inputs: np.ndarray, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        results = loaded.signatures["serving_default"](inputs=tf.constant(inputs), state=tf.constant(state))
        return results["outputs"].numpy(), results["next_state"].numpy()

    return run

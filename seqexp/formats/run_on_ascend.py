"""Run the exported model through the Ascend NPU's DynamicGRUV2, and report the difference from the expected outputs.

    python run_on_ascend.py            the real operator: needs TensorFlow 2.6.5, npu_device and an NPU
    python run_on_ascend.py --plain    the same model by the plain equations: needs only TensorFlow

The operator path has not run on an NPU: it is written from the vendor's documents and source. Only the plain path
has been tested. Exit status: 0 within the tolerance, 1 beyond it, 2 without the adapter.
"""

# This file stands alone, and is valid Python 3.7.
from __future__ import annotations

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf

NAMES = ("weight_input", "weight_hidden", "bias_input", "bias_hidden")
TOLERANCE = {"float32": 1e-4, "float16": 2e-2}


def npu_operator() -> Any:
    """Open the device, which must come before any other use of TensorFlow."""
    import npu_device

    npu_device.open().as_default()

    def operator(**given: Any) -> Any:
        fixed = {"direction": "UNIDIRECTIONAL", "activation": "tanh", "is_training": False}
        return npu_device.gen_npu_ops.dynamic_gru_v2(**given, **fixed)[0]

    return operator


def plain_equations(x: Any, seq_length: Any, init_h: Any, gate_order: str, **weights: Any) -> Any:
    """The operator's first result, y."""
    z, r = gate_order.index("z"), gate_order.index("r")

    def step(h: Any, t: Any) -> Any:
        gx = tf.split(tf.matmul(x[t], weights["weight_input"]) + weights["bias_input"], 3, axis=1)
        gh = tf.split(tf.matmul(h, weights["weight_hidden"]) + weights["bias_hidden"], 3, axis=1)
        update, reset = tf.sigmoid(gx[z] + gh[z]), tf.sigmoid(gx[r] + gh[r])
        new = tf.tanh(gx[2] + reset * gh[2])
        return tf.where((t < seq_length)[:, None], new + update * (h - new), h)

    return tf.scan(step, tf.range(x.shape[0]), init_h)


def run(weights: Any, inputs: Any, state: Any, operator: Any, seq_length: Any = None, dtype: str = "float32") -> Any:
    """[T,B] token ids or [T,B,F] standardised features, and the [layers,B,H] state, to [T,B,K] and the next state.

    The layers run in `dtype`. The embedding and the head stay on the host, in float32.
    """
    hidden = weights["embedding"][inputs] if "embedding" in weights else inputs
    lengths = np.full(hidden.shape[1], len(hidden)) if seq_length is None else seq_length
    in_graph, next_state = tf.function(operator, autograph=False), []
    for layer, init_h in enumerate(state):
        arrays = {name: weights[f"layer{layer}/dynamicgruv2/{name}"] for name in NAMES}
        given = {
            name: tf.constant(array.astype(dtype)) for name, array in dict(arrays, x=hidden, init_h=init_h).items()
        }
        y = in_graph(seq_length=tf.constant(lengths, tf.int32), gate_order=str(weights["gate_order"]), **given)
        hidden = y.numpy().astype(np.float32)
        next_state.append(hidden[-1])
    head = weights["head/weight" if "head/weight" in weights else "embedding"]
    return hidden @ head.T + weights["head/bias"], np.stack(next_state)


def differences(weights: Any, sample: Any, operator: Any, dtype: str = "float32") -> dict[str, float]:
    """Each result's largest difference, as a share of its largest expected number, or of 1 if that is larger."""
    outputs, next_state = run(weights, sample["inputs"], sample["state"], operator, sample["seq_length"], dtype)
    results = {"outputs": outputs, "next_state": next_state}
    return {key: float(abs(got - sample[key]).max() / max(abs(sample[key]).max(), 1)) for key, got in results.items()}


def load(path: Path) -> Any:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--plain", action="store_true", help="use the plain equations, and no NPU")
    parser.add_argument("--dtype", choices=TOLERANCE, help="of the layers; float16, or float32 with --plain")
    options = parser.parse_args()
    dtype = options.dtype or ("float32" if options.plain else "float16")
    print("Note: the operator path has not run on an NPU in seqexp's tests. Only the plain path has been tested.")
    try:
        operator = plain_equations if options.plain else npu_operator()
    except (ImportError, RuntimeError, tf.errors.OpError) as error:
        print(f"Cannot use the Ascend adapter, npu_device: {error}.", file=sys.stderr)
        print("It needs TensorFlow 2.6.5 and an NPU. For the plain equations, add --plain.", file=sys.stderr)
        return 2
    folder = Path(__file__).resolve().parent
    found = differences(load(folder / "weights.npz"), load(folder / "sample.npz"), operator, dtype)
    # The operator rounds its factors to float16, whatever their type.
    tolerance = TOLERANCE[dtype if options.plain else "float16"]
    print(f"{'Plain equations (no NPU)' if options.plain else 'DynamicGRUV2'}, {dtype}, TensorFlow {tf.__version__}:")
    for name, difference in found.items():
        print(f"  {name}: largest relative difference {difference:.2g}")
    passed = all(difference <= tolerance for difference in found.values())
    print(f"{'Within' if passed else 'BEYOND'} the tolerance of {tolerance:g}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

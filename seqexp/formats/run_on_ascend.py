"""Run the exported model through the Ascend NPU's DynamicGRUV2, and report the difference from the expected outputs.

    python run_on_ascend.py            the real operator: needs an NPU, and npu_bridge or npu_device
    python run_on_ascend.py --plain    the same model by the plain equations: needs only TensorFlow 1.15 or later

The operator path has not run on an NPU: it is written from the vendor's documents and source. Only the plain path
has been tested. Exit status: 0 within the tolerance, 1 beyond it, 2 without the adapter.
"""

# This file stands alone, and is valid Python 3.7.
from __future__ import annotations

import argparse
import sys
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tensorflow.compat import v2 as tf

NAMES = ("weight_input", "weight_hidden", "bias_input", "bias_hidden")
TOLERANCE = {"float32": 1e-4, "float16": 2e-2}
OLD = tf.__version__.startswith("1.")
ADAPTER = "npu_bridge" if OLD else "npu_device"
if OLD:  # TF2_BEHAVIOR, which a process inherits from any newer TensorFlow, would leave its sessions no graph
    tf.compat.v1.disable_v2_behavior()


def npu_operator(training: bool = False) -> Any:
    """Open the device through this TensorFlow's adapter, which must come before any other use of TensorFlow."""
    fixed = {"direction": "UNIDIRECTIONAL", "activation": "tanh", "is_training": training}
    return _of_npu_bridge(fixed) if OLD else _of_npu_device(fixed)


def _of_npu_bridge(fixed: dict[str, Any]) -> Any:
    from npu_bridge.estimator import npu_ops  # this also registers the operator's gradient

    def operator(**given: Any) -> Any:
        return npu_ops.gen_npu_ops.dynamic_gru_v2(**given, **fixed)[0]

    config = vars(operator)["session_config"] = tf.compat.v1.ConfigProto(allow_soft_placement=True)
    rewriting = config.graph_options.rewrite_options
    rewriting.remapping = rewriting.memory_optimization = rewriting.OFF
    rewriting.custom_optimizers.add(name="NpuOptimizer").parameter_map["use_off_line"].b = True
    return operator


def _of_npu_device(fixed: dict[str, Any]) -> Any:
    """This adapter has the gradient's operator, but does not join it to the layer's."""
    import npu_device

    npu_device.open().as_default()

    def operator(seq_length: Any, gate_order: str, **given: Any) -> Any:
        names = (*NAMES, "x", "init_h")

        @tf.custom_gradient
        def layer(*tensors: Any) -> Any:
            arguments = dict(zip(names, tensors), seq_length=seq_length, gate_order=gate_order)
            y, *others = npu_device.gen_npu_ops.dynamic_gru_v2(**arguments, **fixed)

            def gradient(dy: Any) -> Any:
                known = {name: value for name, value in arguments.items() if not name.startswith("bias")}
                known.update(zip(("h", "update", "reset", "new", "hidden_new"), others), direction=fixed["direction"])
                dy, dh = tf.convert_to_tensor(dy), tf.zeros_like(arguments["init_h"])
                return list(npu_device.gen_npu_ops.dynamic_gru_v2_grad(y=y, dy=dy, dh=dh, **known))  # as `names`

            return y, gradient

        return layer(*(given[name] for name in names))

    return operator


def compiler(operator: Any) -> Any:
    """What makes a function of named tensors one of named arrays, of one shape each. Make any variables before it."""
    if not OLD:

        def as_function(function: Any) -> Any:
            graph = tf.function(function, autograph=False)
            return lambda **arrays: tf.nest.map_structure(
                lambda result: result.numpy(), graph(**{name: tf.constant(value) for name, value in arrays.items()})
            )

        return as_function
    session = tf.compat.v1.Session(config=getattr(operator, "session_config", None))
    session.run(tf.compat.v1.global_variables_initializer())

    def in_session(function: Any) -> Any:
        places: dict[str, Any] = {}
        results: list[Any] = []

        def call(**arrays: Any) -> Any:
            if not results:
                places.update(
                    {name: tf.compat.v1.placeholder(value.dtype, value.shape) for name, value in arrays.items()}
                )
                results.append(function(**places))
            return session.run(results[0], {places[name]: value for name, value in arrays.items()})

        return call

    return in_session


def plain_equations(x: Any, seq_length: Any, init_h: Any, gate_order: str, **weights: Any) -> Any:
    """The operator's first result, y."""
    z, r = gate_order.index("z"), gate_order.index("r")

    def step(h: Any, t: Any) -> Any:
        gx = tf.split(tf.matmul(x[t], weights["weight_input"]) + weights["bias_input"], 3, axis=1)
        gh = tf.split(tf.matmul(h, weights["weight_hidden"]) + weights["bias_hidden"], 3, axis=1)
        update, reset = tf.sigmoid(gx[z] + gh[z]), tf.sigmoid(gx[r] + gh[r])
        new = tf.tanh(gx[2] + reset * gh[2])
        return tf.where((t < seq_length)[:, None], new + update * (h - new), h)

    return tf.scan(step, tf.range(int(x.shape[0])), init_h)


def run(weights: Any, inputs: Any, state: Any, operator: Any, seq_length: Any = None, dtype: str = "float32") -> Any:
    """[T,B] token ids or [T,B,F] standardised features, and the [layers,B,H] state, to [T,B,K] and the next state.

    The layers run in `dtype`. The embedding and the head stay on the host, in float32.
    """
    hidden = weights["embedding"][inputs] if "embedding" in weights else inputs
    lengths = np.full(hidden.shape[1], len(hidden)) if seq_length is None else seq_length
    layer_of = partial(operator, gate_order=str(weights["gate_order"]))
    next_state = []
    for layer, init_h in enumerate(state):
        arrays = {name: weights[f"layer{layer}/dynamicgruv2/{name}"] for name in NAMES}
        given = {name: array.astype(dtype) for name, array in dict(arrays, x=hidden, init_h=init_h).items()}
        with tf.Graph().as_default() if OLD else nullcontext():  # or the graph would grow with each call
            y = compiler(operator)(layer_of)(seq_length=np.asarray(lengths, np.int32), **given)
        hidden = y.astype(np.float32)
        next_state.append(hidden[-1])
    head = weights["head/weight" if "head/weight" in weights else "embedding"]
    return hidden @ head.T + weights["head/bias"], np.stack(next_state)


def differences(weights: Any, sample: Any, operator: Any, dtype: str = "float32") -> dict[str, float]:
    """Each result's largest difference, as a fraction of its largest expected number, or of 1 if that is larger."""
    outputs, next_state = run(weights, sample["inputs"], sample["state"], operator, sample["seq_length"], dtype)
    results = {"outputs": outputs, "next_state": next_state}
    return {key: float(abs(got - sample[key]).max() / max(abs(sample[key]).max(), 1)) for key, got in results.items()}


def load(path: Path) -> Any:
    with np.load(path, allow_pickle=False) as archive:
        return dict(archive)


def parse(parser: argparse.ArgumentParser) -> argparse.Namespace:
    """The command line, with the options that both scripts have, and the `tolerance` that follows from them."""
    parser.add_argument("--plain", action="store_true", help="use the plain equations, and no NPU")
    parser.add_argument("--dtype", choices=TOLERANCE, help="of the layers; float16, or float32 with --plain")
    options = parser.parse_args()
    options.dtype = options.dtype or ("float32" if options.plain else "float16")
    # The operator rounds its factors to float16, whatever their type.
    options.tolerance = TOLERANCE[options.dtype if options.plain else "float16"]
    return options


def chosen_operator(options: argparse.Namespace, training: bool = False) -> Any:
    """The operator that the command line asks for. Without the adapter, this exits."""
    print("Note: the operator path has not run on an NPU in seqexp's tests. Only the plain path has been tested.")
    try:
        operator = plain_equations if options.plain else npu_operator(training)
    except (ImportError, RuntimeError, tf.errors.OpError) as error:
        print(f"Cannot use the Ascend adapter, {ADAPTER}: {error}.", file=sys.stderr)
        print("npu_bridge needs TensorFlow 1.15, npu_device 2.6.5, and both an NPU.", file=sys.stderr)
        print("For the plain equations, add --plain.", file=sys.stderr)
        sys.exit(2)
    name = "Plain equations (no NPU)" if options.plain else f"DynamicGRUV2 of {ADAPTER}"
    print(f"{name}, {options.dtype}, TensorFlow {tf.__version__}:")
    return operator


def main() -> int:
    options = parse(argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter))
    operator = chosen_operator(options)
    folder = Path(__file__).resolve().parent
    found = differences(load(folder / "weights.npz"), load(folder / "sample.npz"), operator, options.dtype)
    for name, difference in found.items():
        print(f"  {name}: largest relative difference {difference:.2g}")
    passed = all(difference <= options.tolerance for difference in found.values())
    print(f"{'Within' if passed else 'BEYOND'} the tolerance of {options.tolerance:g}.")
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())

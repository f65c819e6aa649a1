"""The largest difference of `seqexp.nn.DynamicGRUV2` from other implementations, with every length from 0 to T.

python scripts/compare_dynamic_gru_v2.py
python scripts/compare_dynamic_gru_v2.py --torch PYTHON    # also PyTorch, in the interpreter that has it
"""

from __future__ import annotations

import argparse
import subprocess
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.backend.runtime import tf
from seqexp.formats.onnx_graph import libraries

Arrays = dict[str, np.ndarray]
STEPS, WIDTH, SIZE = 25, 128, 16  # as in the vendor's example
LENGTHS = np.arange(STEPS + 1, dtype=np.int32)

_TORCH = """
import sys, numpy as np, torch
given = {name: torch.from_numpy(value) for name, value in np.load(sys.argv[1]).items()}
inputs, first = given.pop("inputs"), given.pop("first")
gru = torch.nn.GRU(inputs.shape[-1], first.shape[-1])
gru.load_state_dict(given)
np.savez(sys.argv[1], y=gru(inputs, first[None])[0].detach().numpy())
"""


def case() -> tuple[Arrays, np.ndarray, np.ndarray]:
    """Seeded weights, inputs and first state."""
    rng = np.random.default_rng(0)
    rows = {"weight_input": (WIDTH,), "weight_hidden": (SIZE,), "bias_input": (), "bias_hidden": ()}
    weights = {name: rng.uniform(-1, 1, (*row, 3 * SIZE)).astype("f") / SIZE**0.5 for name, row in rows.items()}
    inputs, first = rng.normal(size=(STEPS, len(LENGTHS), WIDTH)), rng.uniform(-1, 1, (len(LENGTHS), SIZE))
    return weights, inputs.astype("f"), first.astype("f")


def layer_with(weights: Arrays, order: str = "zrh", dtype: Any = tf.float32) -> Any:
    from seqexp.nn import DynamicGRUV2

    layer = DynamicGRUV2(SIZE, dtype, gate_order=order)
    layer.build((None, None, WIDTH))
    for name, weight in weights.items():
        getattr(layer, name).assign(weight.astype(dtype.as_numpy_dtype))
    return layer


def by_numpy(weights: Arrays, order: str, inputs: np.ndarray, lengths: np.ndarray, first: np.ndarray) -> Arrays:
    """All six results, in float64."""
    h, steps = first.astype(float), []
    for t, x in enumerate(inputs.astype(float)):
        gx = dict(zip(order, np.split(x @ weights["weight_input"] + weights["bias_input"], 3, -1), strict=True))
        gh = dict(zip(order, np.split(h @ weights["weight_hidden"] + weights["bias_hidden"], 3, -1), strict=True))
        update, reset = (1 / (1 + np.exp(-gx[gate] - gh[gate])) for gate in "zr")
        new = np.tanh(gx["h"] + reset * gh["h"])
        h = np.where((t < lengths)[:, None], (1 - update) * new + update * h, h)
        steps.append({"y": h, "output_h": h, "update": update, "reset": reset, "new": new, "hidden_new": gh["h"]})
    return {name: np.stack([step[name] for step in steps]) for name in steps[0]}


def by_keras(weights: Arrays, order: str, inputs: np.ndarray, lengths: np.ndarray, first: np.ndarray) -> Arrays:
    import keras

    matrix, recurrent, *biases = _blocks(weights, order, "zrh")
    gru = keras.layers.GRU(SIZE, reset_after=True, return_sequences=True, return_state=True, use_cudnn=False)
    gru.build((None, None, WIDTH))
    gru.set_weights([matrix, recurrent, np.stack(biases)])
    mask = tf.sequence_mask(lengths, STEPS)
    y, last = gru.call(tf.constant(inputs.swapaxes(0, 1)), initial_state=[tf.constant(first)], mask=mask)
    return {"y": _padded(y.numpy().swapaxes(0, 1), last.numpy(), lengths)}


def by_onnxruntime(weights: Arrays, order: str, inputs: np.ndarray, lengths: np.ndarray, first: np.ndarray) -> Arrays:
    onnx, onnxruntime = libraries()
    matrix, recurrent, *biases = _blocks(weights, order, "zrh")
    given = {"X": inputs, "W": matrix.T[None], "R": recurrent.T[None], "B": np.concatenate(biases)[None]}
    given |= {"lengths": lengths, "first": first[None]}
    model = onnx.parser.parse_model(f"""
        <ir_version: 7, opset_import: ["" : 13]>
        gru (float[T,N,I] X, float[1,G,I] W, float[1,G,H] R, float[1,C] B, int32[N] lengths, float[1,N,H] first)
            => (float[T,1,N,H] Y, float[1,N,H] last) {{
            Y, last = GRU <hidden_size = {SIZE}, linear_before_reset = 1> (X, W, R, B, lengths, first)
        }}""")
    y, last = onnxruntime.InferenceSession(model.SerializeToString()).run(None, given)
    # For a length of 0, onnxruntime gives zeros where the vendor gives the first state.
    return {"y": _padded(y[:, 0], np.where(lengths[:, None] > 0, last[0], first), lengths)}


def by_torch(
    python: str, weights: Arrays, order: str, inputs: np.ndarray, lengths: np.ndarray, first: np.ndarray
) -> Arrays:
    names = ("weight_ih_l0", "weight_hh_l0", "bias_ih_l0", "bias_hh_l0")
    theirs = {name: weight.T for name, weight in zip(names, _blocks(weights, order, "rzh"), strict=True)}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(path := Path(folder, "exchange.npz"), inputs=inputs, first=first, **theirs)
        subprocess.run([python, "-c", _TORCH, path], check=True)
        with np.load(path) as results:
            y = results["y"]
    return {"y": _padded(y, np.concatenate([first[None], y])[lengths, np.arange(len(lengths))], lengths)}


def difference(peer: Callable[..., Arrays], order: str, dtype: Any = tf.float32) -> float:
    weights, inputs, first = case()
    ours = layer_with(weights, order, dtype)(inputs, LENGTHS, first)
    theirs = peer(weights, order, inputs, LENGTHS, first)
    return float(np.max([abs(getattr(ours, name).numpy() - result) for name, result in theirs.items()]))


def _blocks(weights: Arrays, given: str, wanted: str) -> list[np.ndarray]:
    columns = np.concatenate([np.arange(SIZE) + SIZE * given.index(gate) for gate in wanted])
    return [weight[..., columns] for weight in weights.values()]


def _padded(y: np.ndarray, last: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The real steps, and past a row's length its last state."""
    return np.where((np.arange(STEPS)[:, None] < lengths)[..., None], y, last)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--torch", metavar="PYTHON")
    python = parser.parse_args().torch
    peers = {"NumPy": by_numpy, "Keras": by_keras, "onnxruntime": by_onnxruntime}
    peers |= {"PyTorch": partial(by_torch, python)} if python else {}
    for name, peer, dtype in [*((*one, tf.float32) for one in peers.items()), ("NumPy", by_numpy, tf.float16)]:
        found = (f"{order} {difference(peer, order, dtype):.1e}" for order in ("zrh", "rzh"))
        print(f"{dtype.name} against {name:<12}", *found, sep="  ")


if __name__ == "__main__":
    main()

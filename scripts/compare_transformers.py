"""Hold the cells against transformers' layers, with the same weights, in both their forms.

    python scripts/compare_transformers.py TORCH_PYTHON

TORCH_PYTHON has torch and transformers, as `.venv/torch/bin/python` does after `make bench`. It runs this file too, and
writes each layer's random weights, inputs and outputs to a file. It fails if an output differs by over 1e-4.
"""

from __future__ import annotations

import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

WIDTH, HEADS, LANES, STEPS = 64, 4, 3, 128
FIRST_WINDOW = 75
"""seqexp reads the steps in two windows, so that its state is tried too."""
TOLERANCE = 1e-4

Arrays = dict[str, np.ndarray]


def gated_delta(w: Arrays) -> Arrays:
    """Their rows go head by head."""
    query_key_value_gate = w["in_proj_qkvz.weight"].reshape(HEADS, 4, -1, WIDTH).swapaxes(0, 1).reshape(-1, WIDTH)
    write, time_step = w["in_proj_ba.weight"].reshape(HEADS, 2, WIDTH).swapaxes(0, 1)
    return {
        "weight_input": np.vstack([query_key_value_gate, time_step, write]).T,
        "convolution": w["conv1d.weight"][:, 0].T,
        "log_rate": w["A_log"],
        "bias_time_step": w["dt_bias"],
        "gain": w["norm.weight"],
    }


def mamba2(w: Arrays) -> Arrays:
    gate, convolved, time_step = np.split(w["in_proj.weight"], [WIDTH, -HEADS])
    return {
        "weight_input": np.vstack([convolved, gate, time_step]).T,
        "convolution": w["conv1d.weight"][:, 0].T,
        "bias_convolution": w["conv1d.bias"],
        "log_rate": w["A_log"],
        "bias_time_step": w["dt_bias"],
        "skip": w["D"],
        "gain": w["norm.weight"],
    }


def rg_lru(w: Arrays) -> Arrays:
    """Their `linear_x` has a bias before the convolution's own. Ours has not, so it is zero here."""
    gates = "rg_lru.input_gate", "rg_lru.recurrent_gate"
    return {
        "weight_input": np.vstack([w["linear_x.weight"], w["linear_y.weight"]]).T,
        "convolution": w["conv_1d.weight"][:, 0].T,
        "bias_input": np.hstack([w["conv_1d.bias"], w["linear_y.bias"]]),
        "weight_gates": np.concatenate([w[f"{gate}_weight"] for gate in gates], -1).reshape(WIDTH, -1),
        "bias_gates": np.hstack([w[f"{gate}_bias"] for gate in gates]).ravel(),
        "logit_keep": -w["rg_lru.recurrent_param"],
    }


def mlstm(w: Arrays) -> Arrays:
    blocks = "q", "k", "v", "ogate_preact", "igate_preact", "fgate_preact"
    return {
        "weight_input": np.vstack([w[f"{block}.weight"] for block in blocks]).T,
        "bias_write": w["igate_preact.bias"],
        "bias_keep": w["fgate_preact.bias"],
        "gain": w["multihead_norm.weight"],
    }


RENAMERS = {renamer.__name__: renamer for renamer in (gated_delta, mamba2, rg_lru, mlstm)}


def write_theirs(folder: Path) -> None:
    """Run each layer in PyTorch. Its output projection belongs to seqexp's block, and is taken out."""
    import torch
    from benchmarks import transformers_layers

    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    for name in RENAMERS:
        layer = getattr(transformers_layers, name)(WIDTH, HEADS).eval()
        setattr(layer, "linear_out" if name == "rg_lru" else "out_proj", torch.nn.Identity())
        for key, weight in layer.named_parameters():
            weight.normal_(0, 1 if weight.ndim == 1 else 0.2)
            if key in ("dt_bias", "rg_lru.recurrent_param"):  # so that memories outlast a chunk
                weight -= 3
        inputs = torch.randn(LANES, STEPS, WIDTH)
        if name == "rg_lru":
            layer.linear_x.bias.zero_()
            # At position 0 they leave out the paper's factor √(1 − a²), so count from 1.
            outputs, _ = layer(inputs, 1 + torch.arange(STEPS).expand(LANES, -1), None, use_cache=False)
        else:
            outputs = layer(inputs)[0] if name == "mlstm" else layer(inputs)
        arrays = dict(layer.named_parameters(), inputs=inputs.swapaxes(0, 1), outputs=outputs.swapaxes(0, 1))
        np.savez(folder / name, **{key: array.detach().numpy() for key, array in arrays.items()})


def our_outputs(name: str, theirs: Arrays, by_steps: bool) -> np.ndarray:
    from pkgutil import resolve_name

    from seqexp.backend.runtime import tf
    from seqexp.config.defaults import option_values
    from seqexp.nn.passes import Pass, Steps
    from seqexp.nn.recurrence import Recurrence

    cell = resolve_name(option_values("cell", name)["_target_"])(WIDTH, heads=HEADS)
    weights = {key: tf.constant(array) for key, array in RENAMERS[name](theirs).items()}
    assert {key: tuple(weight.shape) for key, weight in weights.items()} == {
        key: weight.shape for key, weight in cell.weights(WIDTH).items()
    }
    layer = Recurrence(cell, weights, {})
    state: Any = {f"layer/{part}": tf.zeros((LANES, *shape)) for part, shape in layer.shapes.items()}
    outputs = []
    for inputs in tf.split(theirs["inputs"], [FIRST_WINDOW, STEPS - FIRST_WINDOW]):
        yes = tf.ones(inputs.shape[:2], bool)
        steps = Steps(inputs, yes, ~yes)
        run = Pass(weights={}, recurrences={"layer": layer}, steps=steps, state=state, captures=by_steps)
        outputs.append(run.scan("layer", inputs))
        state = run.state
    return np.concatenate(outputs)


def main() -> None:
    if len(sys.argv) == 3 and sys.argv[1] == "--write":
        return write_theirs(Path(sys.argv[2]))
    if len(sys.argv) != 2:
        sys.exit(__doc__)
    errors = []
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([sys.argv[1], __file__, "--write", folder], check=True)
        for name in RENAMERS:
            theirs = dict(np.load(Path(folder) / f"{name}.npz"))
            by_step, by_window = (
                np.abs(our_outputs(name, theirs, form) - theirs["outputs"]).max() for form in (True, False)
            )
            largest = np.abs(theirs["outputs"]).max()
            print(f"{name}: outputs of up to {largest:.1f} differ by {by_step:.1e} (step) and {by_window:.1e} (window)")
            errors += [by_step, by_window]
    if not all(error <= TOLERANCE for error in errors):
        sys.exit(f"An output differs by more than {TOLERANCE}.")


if __name__ == "__main__":
    main()

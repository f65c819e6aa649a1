"""`format=ascend`: the weights under the vendor's names, a sample, and a script for the vendor's TensorFlow."""

from __future__ import annotations

import runpy
from importlib.resources import files
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.base.messages import log
from seqexp.errors import RunError
from seqexp.formats import ascend_training
from seqexp.formats.signature import Exported, forward, initial_state, sample
from seqexp.formats.vendor_weights import EXPORTED, NAMES, ORDER, SCOPE, reorder
from seqexp.nn.model import Model
from seqexp.nn.npu_rounding import device_matmul

SAMPLE, SCRIPT = "sample.npz", "run_on_ascend.py"
FILES = (EXPORTED, SAMPLE, SCRIPT, *ascend_training.FILES)
_LENGTHS = (12, 12, 7, 1)


def write(model: Model, folder: Path, description: dict[str, Any]) -> None:
    """Write the weights, the sample and the script."""
    _write_weights(model, folder / EXPORTED, description["gate_order"])
    _write_sample(model, folder / SAMPLE)
    (folder / SCRIPT).write_bytes(files("seqexp.formats").joinpath(SCRIPT).read_bytes())


def read(folder: Path) -> Exported:
    """The script's plain path, once it has passed on the sample."""
    script = runpy.run_path(str(folder / SCRIPT))
    weights = script["load"](folder / EXPORTED)
    plain = script["plain_equations"]
    differences = script["differences"](weights, script["load"](folder / SAMPLE), plain)
    if not all(difference <= script["TOLERANCE"]["float32"] for difference in differences.values()):
        raise RunError(f"The export failed its check, and nothing was written: its sample differs by {differences}.")
    return lambda inputs, state: script["run"](weights, inputs, state, operator=plain)


def _write_weights(model: Model, path: Path, gate_order: str) -> None:
    trained = model.get_weights()
    arrays: dict[str, Any] = {ORDER: np.array(gate_order), "initial_state": initial_state(model, 1)}
    arrays |= {name: weight for name, weight in trained.items() if not name.startswith("layer")}
    for layer, cell in model.cells.items():
        reordered = reorder({name: trained[f"{layer}/{name}"] for name in NAMES}, vars(cell)["gate_order"], gate_order)
        arrays |= {f"{layer}/{SCOPE}/{name}": weight for name, weight in reordered.items()}
    np.savez(path, **arrays)


def _write_sample(model: Model, path: Path) -> None:
    given = sample(model, max(_LENGTHS), len(_LENGTHS))
    lengths = np.array(_LENGTHS, np.int32)
    valid = np.arange(max(_LENGTHS))[:, None] < lengths
    outputs, next_state = (result.numpy() for result in forward(model, *given, valid))
    np.savez(path, inputs=given.inputs, state=given.state, seq_length=lengths, outputs=outputs, next_state=next_state)
    change = abs(forward(model, *given, valid, device_matmul)[0].numpy() - outputs).max()
    if np.isfinite(change):
        log.info(f"The device's rounding changes the sample's outputs by up to {change:.2g}.")
    else:
        log.warning("This model overflows float16, so it would give no finite numbers on the device.")

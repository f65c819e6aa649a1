"""Fit a run to this machine: its precision, and whether the memory holds it."""

from __future__ import annotations

from seqexp.base.machine import has_bfloat16, memory_limit
from seqexp.base.messages import log
from seqexp.data.batching import Batching
from seqexp.errors import UserError
from seqexp.nn.architecture import Architecture
from seqexp.nn.runtime import start_quietly, tf
from seqexp.training.optim import Optim

SMALLEST_HEAD_FOR_BFLOAT16 = 1_000_000
"""In weights. A smaller model spends its time in the recurrent loops, which are always in float32."""


def choose_precision(wanted: str, model: Architecture, so_far: str | None = None) -> str:
    """The precision of training's large products. `so_far` is that of the run that is being resumed."""
    if wanted == "bfloat16" and not has_bfloat16():
        log.warning("This CPU has no bfloat16 instructions, and may train 100 times slower than in float32.")
    if wanted != "auto":
        return wanted
    if not has_bfloat16() or _has_gpu():
        return "float32"
    head = model.head.inputs * model.head.width
    return so_far or ("bfloat16" if head >= SMALLEST_HEAD_FOR_BFLOAT16 else "float32")


def check_memory(model: Architecture, batching: Batching, optim: Optim) -> None:
    """Refuse what cannot fit, before any of it is allocated. It errs towards letting by."""
    for_weights = 4 * model.parameters * (4 + 2 * len(optim.slots))  # gradient, best, and a copy of everything to save
    a_step = 16 + model.inputs.width + 12 * sum(cell.size for cell in model.cells.values()) + model.head.width
    for_window = 4 * batching.size * batching.window * a_step
    if for_weights + for_window > (limit := memory_limit()):
        culprit = (
            f"A model of model.hidden={model.settings.hidden} and model.layers={len(model.blocks)}"
            if for_weights > for_window
            else f"A window of batching.window={batching.window} steps in batching.size={batching.size} lanes"
        )
        raise UserError(
            f"{culprit} cannot fit in memory: training needs at least {(for_weights + for_window) / 1e9:,.1f} GB, "
            f"and this machine has {limit / 1e9:,.1f} GB. Lower one of the two."
        )


def _has_gpu() -> bool:
    start_quietly()
    return bool(tf.config.get_visible_devices("GPU"))

"""What this machine can do: its precisions and its memory."""

from __future__ import annotations

from seqexp.base.machine import has_bfloat16, memory_limit
from seqexp.base.messages import log
from seqexp.data.batching import Batching
from seqexp.data.encoding import Encoding
from seqexp.errors import UserError
from seqexp.nn.settings import ModelSettings
from seqexp.training.optim import Optim

SMALLEST_HEAD_FOR_BFLOAT16 = 1_000_000
"""In weights. A smaller model spends its time in the recurrent loops, which are always in float32."""


def choose_precision(
    wanted: str, model: ModelSettings | None = None, encoding: Encoding | None = None, so_far: str | None = None
) -> str:
    """The precision of training's large products. `so_far` is that of the run that is being resumed."""
    if wanted == "bfloat16" and not has_bfloat16():
        log.warning("This CPU has no bfloat16 instructions, and may train 100 times slower than in float32.")
    if wanted != "auto":
        return wanted
    if not has_bfloat16() or _has_gpu():
        return "float32"
    head = model.hidden * encoding.outputs if model and encoding else 0
    return so_far or ("bfloat16" if head >= SMALLEST_HEAD_FOR_BFLOAT16 else "float32")


def check_memory(model: ModelSettings, batching: Batching, optim: Optim, encoding: Encoding) -> None:
    """Refuse what cannot fit, before any of it is allocated. It reckons with a GRU, so it errs towards letting by."""
    hidden, words = model.hidden, len(encoding.vocabulary or ())
    inputs = hidden if words else len(encoding.features)
    weights = 3 * hidden * (inputs + (2 * model.layers - 1) * hidden) + hidden * encoding.outputs
    weights += 0 if model.tied else hidden * words
    for_weights = 4 * weights * (4 + 2 * len(optim.slots))  # gradient, best, and a copy of everything to save
    for_window = 4 * batching.size * batching.window * (16 + inputs + 12 * hidden * model.layers + encoding.outputs)
    if for_weights + for_window > (limit := memory_limit()):
        culprit = (
            f"A model of model.hidden={hidden} and model.layers={model.layers}"
            if for_weights > for_window
            else f"A window of batching.window={batching.window} steps in batching.size={batching.size} lanes"
        )
        raise UserError(
            f"{culprit} cannot fit in memory: training needs at least {(for_weights + for_window) / 1e9:,.1f} GB, "
            f"and this machine has {limit / 1e9:,.1f} GB. Lower one of the two."
        )


def _has_gpu() -> bool:
    from seqexp.nn.runtime import start_quietly, tf

    start_quietly()
    return bool(tf.config.get_visible_devices("GPU"))

"""How the factors of matrix products are rounded: to bfloat16, to a GPU's TF32, or not at all."""

from __future__ import annotations

from seqexp.backend import device
from seqexp.backend.runtime import tf
from seqexp.base.messages import log

SMALLEST_HEAD_FOR_BFLOAT16 = 1_000_000
"""In weights. A smaller model spends its time on small matrices, which stay in float32."""


def choose_precision(wanted: str, head_size: int, previous: str | None = None) -> str:
    """The precision of training's large products, for a head of so many weights. `previous` is a resumed run's."""
    found = device.current()
    if wanted == "bfloat16" and not found.has_bfloat16:
        slower = "slower" if found.is_gpu else "100 times slower"
        log.warning(f"This {found.name} has no bfloat16 instructions, and may train {slower} than in float32.")
    if wanted != "auto":
        return wanted
    if not found.has_bfloat16:
        return "float32"
    return previous or ("bfloat16" if head_size >= SMALLEST_HEAD_FOR_BFLOAT16 else "float32")


def allow_tf32(allowed: bool) -> bool:
    """Whether a GPU may round the factors of float32 products to 10 bits, as it does by default. Returns what held."""
    before = tf.config.experimental.tensor_float_32_execution_enabled()
    tf.config.experimental.enable_tensor_float_32_execution(allowed)
    return before

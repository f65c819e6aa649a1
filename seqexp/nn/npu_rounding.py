"""Matrix products that round as the Ascend NPU does."""

from __future__ import annotations

from seqexp.backend.runtime import Tensor, tf
from seqexp.base.messages import log
from seqexp.nn.cell import Cell
from seqexp.nn.cells import DynamicGRUV2Cell
from seqexp.nn.products import Multiply


def device_multiply(cell: Cell) -> Multiply:
    """How the device would make the products of `cell`."""
    if not isinstance(cell, DynamicGRUV2Cell):
        log.warning("The device's rounding is documented for cell=dynamic_gru_v2. For this cell it is only assumed.")
    return device_matmul


def device_matmul(left: Tensor, right: Tensor) -> Tensor:
    """A product of float32 matrices whose factors are rounded to float16, and whose sums are not."""
    return tf.matmul(_rounded(left), _rounded(right))


def _rounded(values: Tensor) -> Tensor:
    # The gradient goes round the casts, where float16 would flush each step's small contribution to zero.
    return values + tf.stop_gradient(tf.cast(tf.cast(values, tf.float16), tf.float32) - values)

"""Train with bfloat16's rounding on a CPU that has no instructions for it, to see what the precision costs.

    python scripts/emulate_bfloat16.py +exp=ptb_fast

The factors and the result of each large product are rounded to bfloat16, and its sums are in float32, as they are in
AVX-512 and AMX. Compare the validation metric with that of `python -m seqexp.train` and the same overrides.
"""

from __future__ import annotations

import sys
from typing import Any
from unittest.mock import patch

import seqexp
from seqexp.backend.runtime import Tensor, tf

native = tf.matmul


def emulated(left: Tensor, right: Tensor, **transposes: Any) -> Tensor:
    if left.dtype != tf.bfloat16:
        return native(left, right, **transposes)
    return tf.cast(native(tf.cast(left, tf.float32), tf.cast(right, tf.float32), **transposes), tf.bfloat16)


if __name__ == "__main__":
    with patch.object(tf, "matmul", emulated):
        seqexp.fit([*sys.argv[1:], "trainer.precision=bfloat16"])

"""What a reader refuses: data too large for the memory, and numbers too large to scale."""

from __future__ import annotations

import numpy as np

from seqexp.base.machine import memory_limit
from seqexp.errors import UserError

MEMORY_FRACTION = 0.5
LARGEST = np.float64(1e150)
"""The square of a larger number, and so a variance, could overflow."""


def check_fits(size: int, what: str, cure: str) -> None:
    """Refuse, before they are allocated, `size` bytes that would take most of this machine's memory."""
    if size <= 1 << 26:  # not worth asking the machine
        return
    limit = memory_limit() * MEMORY_FRACTION
    if size > limit:
        raise UserError(
            f"{what} would take {min(size, 10**30) / 1e9:,.1f} GB, and the limit is half of this machine's memory, "
            f"{limit / 1e9:,.1f} GB. {cure}"
        )

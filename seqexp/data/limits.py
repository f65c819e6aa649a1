"""What a reader refuses: data too large for the memory, and numbers too large to scale."""

from __future__ import annotations

import numpy as np

from seqexp.base.machine import memory_limit
from seqexp.errors import UserError

MEMORY_FRACTION = 0.5
SMALL = 1 << 26
"""So many bytes are not worth asking the machine."""
LARGEST = np.float64(1e150)
"""The square of a larger number, and so a variance, could overflow."""


def fitting_size(copies: float = 1) -> float:
    """The most bytes that a reader may take in, if it holds so many `copies` of them."""
    return memory_limit() * MEMORY_FRACTION / copies


def check_fits(size: int, what: str, cure: str) -> None:
    """Refuse, before they are allocated, `size` bytes that would take most of this machine's memory."""
    if size > SMALL and size > fitting_size():
        raise UserError(
            f"{what} would take {min(size, 10**30) / 1e9:,.1f} GB, and the limit is half of this machine's memory, "
            f"{fitting_size() / 1e9:,.1f} GB. {cure}"
        )

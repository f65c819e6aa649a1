"""What a reader refuses to hold in memory."""

from __future__ import annotations

import psutil

from seqexp.errors import UserError

MEMORY_SHARE = 0.5


def check_fits(size: int, what: str, cure: str) -> None:
    """Refuse, before they are allocated, `size` bytes that would take most of this machine's memory."""
    if size > 1 << 26 and size > (limit := psutil.virtual_memory().total * MEMORY_SHARE):
        raise UserError(
            f"{what} would take {min(size, 10**30) / 1e9:,.1f} GB, and the limit is half of this machine's memory, "
            f"{limit / 1e9:,.1f} GB. {cure}"
        )

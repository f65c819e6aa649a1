"""Moved to seqexp/base/plain_text.py."""

from seqexp.base.plain_text import hydra_text as hydra_text
from seqexp.base.plain_text import listing as listing
from seqexp.base.plain_text import override as override
from seqexp.base.plain_text import quoted as quoted
from seqexp.base.plain_text import uninterpolated as uninterpolated

"""From files to windows, in NumPy alone: sources, tasks, batching and carry policies."""

from seqexp.data.batching import lockstep, packed
from seqexp.data.carry import Carry
from seqexp.data.dataset import Dataset, Sequence, Source
from seqexp.data.window import Window

__all__ = ["Carry", "Dataset", "Sequence", "Source", "Window", "lockstep", "packed"]

"""From files to windows, in NumPy alone: sources, tasks, batching and carry policies."""

from seqexp.data.arrays.layouts import read_npy
from seqexp.data.carry import Carry
from seqexp.data.cutting import lockstep, packed
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.source import Source
from seqexp.data.tf_dataset import to_tf_dataset
from seqexp.data.window import Window

__all__ = ["Carry", "Dataset", "Sequence", "Source", "Window", "lockstep", "packed", "read_npy", "to_tf_dataset"]

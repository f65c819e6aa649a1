"""From files to windows, in NumPy alone: sources, tasks, batching and carry policies."""

from seqexp.data.batching.lanes import lockstep, packed
from seqexp.data.batching.tf_dataset import to_tf_dataset
from seqexp.data.carry import Carry
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.source import Source
from seqexp.data.sources.arrays.layouts import read_npy
from seqexp.data.window import Window

__all__ = ["Carry", "Dataset", "Sequence", "Source", "Window", "lockstep", "packed", "read_npy", "to_tf_dataset"]

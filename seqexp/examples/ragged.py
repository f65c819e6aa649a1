"""Write sequences of unequal length to an array file.

python -m seqexp.examples.ragged ragged.npy
python -m seqexp.train +exp=ragged data.train=ragged.npy
"""

from __future__ import annotations

import argparse
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from seqexp.data.dataset import Dataset
from seqexp.data.sources.npy import Npy
from seqexp.examples.springs import spring


def write(file: Path, seed: int = 0) -> None:
    """400 springs of 20 to 200 steps, as an object array of [T,2] sequences. An existing file is left alone."""
    rng = np.random.default_rng(seed)
    sequences = np.empty(400, object)
    for index in range(len(sequences)):
        sequences[index] = np.array(list(spring(rng, int(rng.integers(20, 201)))), np.float32)
    with file.open("xb") as opened:
        np.save(opened, sequences)


@dataclass(frozen=True, kw_only=True)
class Ragged(Npy):
    """`data=npy`, which writes the example to a temporary folder if it is given no file."""

    def read(self, task: str) -> Dataset:
        """Read `train`, or else the example."""
        if self.train:
            return super().read(task)
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "ragged.npy")
            write(file, self.seed)
            return replace(self, train=str(file)).read(task)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write sequences of unequal length to an array file.")
    parser.add_argument("file", type=Path, nargs="?", default="ragged.npy")
    output = parser.parse_args().file
    try:
        write(output)
    except OSError as error:
        parser.error(f"cannot write {output}: {error.strerror}. Name a new file in a folder that exists.")
    print(f"Wrote {output}.")

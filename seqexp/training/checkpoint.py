"""The file format of weights and checkpoints: an .npz with no pickle, a JSON record and a checksum."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

Arrays = dict[str, np.ndarray]


class Damaged(ValueError):
    """A file was cut short or altered."""


@dataclass(frozen=True)
class Checkpoint:
    """A run at one step: its arrays, and a record of plain values."""

    arrays: dict[str, Arrays]
    """By group: weights, slots, state, best, and the feed's cursor and held steps."""
    record: dict[str, Any]

    def write(self, file: IO[bytes]) -> None:
        """Write it as one .npz."""
        flat = {f"{group}/{name}": array for group, arrays in self.arrays.items() for name, array in arrays.items()}
        write_arrays(file, flat | {"record": _bytes(json.dumps(self.record))})

    @classmethod
    def read(cls, path: Path) -> Checkpoint:
        """Read one, or raise `Damaged`."""
        flat = read_arrays(path)
        if "record" not in flat:
            raise Damaged(f"{path.name} is no checkpoint")
        record = json.loads(flat.pop("record").tobytes())
        arrays: dict[str, Arrays] = {}
        for key, array in flat.items():
            group, _, name = key.partition("/")
            arrays.setdefault(group, {})[name] = array
        return cls(arrays, record)


def write_arrays(file: IO[bytes], arrays: Arrays) -> None:
    """Write an .npz that holds its own checksum."""
    np.savez(file, allow_pickle=False, checksum=_bytes(_checksum(arrays)), **arrays)


def read_arrays(path: Path) -> Arrays:
    """Read what `write_arrays` wrote, or raise `Damaged`."""
    try:
        with path.open("rb") as file, np.load(file, allow_pickle=False) as archive:
            arrays = dict(archive)
        arrays.pop("allow_pickle", None)  # under NumPy 2.1, seqexp 0.1.0 stored that argument as an array
        stored = arrays.pop("checksum").tobytes().decode()
    except Exception as error:  # zipfile and NumPy have a dozen ways to say that the bytes are wrong
        raise Damaged(f"{path.name} is cut short or altered") from error
    if stored != _checksum(arrays):
        raise Damaged(f"{path.name} was altered: its checksum differs")
    return arrays


def _checksum(arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256()
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name} {array.dtype.str} {list(array.shape)}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()


def _bytes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)

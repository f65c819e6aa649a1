"""Whether data is the same as a stored run's."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass

from seqexp.data.dataset import SPLITS, Dataset, Sequence, checksum

_VALUES_TAG = "data.checksum."
_INDEX_TAG = "data.index_checksum."
TEXT_TAG = "data.text_checksum."
"""Of a held-out split's text, whatever its tokens."""
UNREAD = "unread"
"""In the place of the checksum of a split that a generator is still giving."""


@dataclass(frozen=True)
class Checksums:
    """Two digests of each split. A score rests on the values alone, and the identity of a run on both."""

    values: dict[str, str]
    """Of its values and labels."""
    index: dict[str, str]
    """Of its ids and times. Where a run has none, any will do."""

    @classmethod
    def of(cls, dataset: Dataset, values: dict[str, str] | None = None) -> Checksums:
        """Give the checksums of the `values`, if they are known already."""
        values = values or {name: checksum(split) for name, split in dataset.splits.items()}
        index = {name: _index_checksum(split) for name, split in dataset.splits.items()}
        return cls(values | dict.fromkeys(dataset.pending, UNREAD), index)

    @classmethod
    def of_tags(cls, tags: Mapping[str, str]) -> Checksums:
        """Read what `to_tags` gave."""

        def by_split(prefix: str) -> dict[str, str]:
            return {name: tags[prefix + name] for name in SPLITS if prefix + name in tags}

        return cls(by_split(_VALUES_TAG), by_split(_INDEX_TAG))

    def to_tags(self) -> dict[str, str]:
        """As tags of a run."""
        tags = {_VALUES_TAG + name: digest for name, digest in self.values.items()}
        return tags | {_INDEX_TAG + name: digest for name, digest in self.index.items()}

    def changed_in(self, now: Checksums) -> list[str]:
        """The splits that are otherwise `now`, of those that were read both times."""
        changed = {name for name in SPLITS if self.values.get(name) != now.values.get(name)}
        changed |= {name for name, digest in self.index.items() if now.index.get(name) != digest}
        return sorted(name for name in changed if UNREAD not in (self.values.get(name), now.values.get(name)))


def _index_checksum(sequences: list[Sequence]) -> str:
    """A lone sequence's id is left out: it may be its file's name, and a file may move."""
    digest = hashlib.sha256()
    if len(sequences) > 1:
        digest.update(ascii([sequence.id for sequence in sequences]).encode())
    for sequence in sequences:
        if sequence.times is not None:
            # In one unit, whichever the file had.
            kind = {"M": "datetime64[us]", "m": "timedelta64[us]"}.get(sequence.times.dtype.kind, "float64")
            digest.update(sequence.times.astype(kind).tobytes())
    return digest.hexdigest()

"""Text to token ids, and back. `Vocabulary` is the interface, and holds words or characters itself."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import Any

from seqexp.data.limits import check_fits
from seqexp.data.vocabulary.bpe import learn_bpe
from seqexp.data.vocabulary.fixed import Bytes, Ids
from seqexp.data.vocabulary.subwords import Subwords
from seqexp.data.vocabulary.words import Level, Vocabulary, tokenize

__all__ = ["Bytes", "Ids", "Level", "Subwords", "Vocabulary", "learn", "stored_vocabulary", "tokenize"]

_BYTES_A_WORD = 300


def learn(
    texts: Iterable[str], level: Level, min_count: int = 1, limit: int | None = None, documents: bool = False
) -> Vocabulary:
    """The vocabulary of the training `texts`.

    Args:
        texts: They are read once. A BPE is meant for a sample of up to some tens of megabytes.
        level: `word`, `char`, `byte` or `bpe`.
        min_count: A rarer word or character is unknown, and a rarer pair is not merged.
        limit: The most tokens. A BPE's default follows the size of the texts.
        documents: Give it a `separator`, for a language model of documents.
    """
    if level == "byte":
        return Bytes.of(documents)
    if level == "bpe":
        return learn_bpe(texts, limit, min_count, documents)
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(tokenize(text, level))
        check_fits(_BYTES_A_WORD * len(counts), "Counting the different words", "Use data.level=bpe.")
    return Vocabulary.build(counts, level, min_count, limit, documents)


def stored_vocabulary(record: dict[str, Any]) -> Vocabulary:
    """The vocabulary whose fields are `record`."""
    kinds: dict[str, type[Vocabulary]] = {"byte": Bytes, "id": Ids, "bpe": Subwords, "subword": Subwords}
    fields: dict[str, Any] = record | {"tokens": tuple(record["tokens"])}
    return kinds.get(record["level"], Vocabulary)(**fields)

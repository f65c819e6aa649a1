"""What both kinds of labelled text share: their splits, their vocabulary, and what is said about them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np

from seqexp.base.plain_text import counted
from seqexp.data.dataset import SPLITS, Dataset
from seqexp.data.encoding import Encoding
from seqexp.data.source import Source
from seqexp.data.sources.labelled.sentences import Sentence
from seqexp.data.spelling import folded
from seqexp.data.splits import by_sequence, held_out_fractions
from seqexp.data.vocabulary import Subwords, Vocabulary, learn

T = TypeVar("T")


def with_held_out(
    source: Source, given: dict[str, list[T]], texts: list[str], classes: list[Any] | None = None
) -> dict[str, list[T]]:
    """Draw the splits that were not `given` from the training examples, with their `classes` in proportion.

    Those with the same text and class stay together, or a model would be scored on what it has learned by heart.
    """
    train, fractions = given["train"], held_out_fractions(source, given)
    numbers: dict[tuple[str, Any], int] = {}
    examples = zip(texts, classes or [None] * len(texts), strict=True)
    groups = np.array([numbers.setdefault(example, len(numbers)) for example in examples])
    if len(numbers) < 2 * len(set(classes or [None])) + len(fractions):  # there is little to hold out but copies
        groups = np.arange(len(train))
    _, firsts = np.unique(groups, return_index=True)
    starts = np.zeros(len(firsts), int)
    drawn = by_sequence(starts, starts + 1, fractions, source.seed, classes and [classes[at] for at in firsts])
    splits = given | {name: [train[at] for at in np.flatnonzero(ends[groups])] for name, (_, ends) in drawn.items()}
    return {name: splits[name] for name in SPLITS if name in splits}


def vocabulary_of(source: Any, words: Iterable[str], texts: Iterable[str], earlier: Encoding | None) -> Vocabulary:
    """That of an `earlier` run, of `data.tokenizer`, or of the training `words` or `texts`, as `data.level` asks."""
    if earlier and earlier.vocabulary:
        return earlier.vocabulary
    if source.tokenizer:
        return Subwords.load(source.tokenizer)
    if source.level in ("auto", "word"):
        return Vocabulary.build(map(folded, words), "word", source.min_count, source.max_vocabulary)
    return learn(texts, source.level, source.min_count, source.max_vocabulary)


def dataset_of(
    source: Any, splits: dict[str, list[Sentence]], vocabulary: Vocabulary, notes: list[str], **fields: Any
) -> Dataset:
    """With notes on the held-out tokens that are unknown, and on the held-out texts that training has too."""
    unknown = {}
    for name, split in splits.items():
        ids = np.concatenate([sentence.values[:, 0] for sentence in split])
        unknown[name] = float(np.mean(ids == vocabulary.unknown))
    last = list(splits)[-1]
    if unknown[last]:
        notes.append(f"{unknown[last]:.1%} of the {last} tokens are not in the vocabulary: their spelling is read.")
    seen = {sentence.values.tobytes() for sentence in splits["train"]}
    if repeats := sum(sentence.values.tobytes() in seen for sentence in splits.get("test", [])):
        notes.append(f"Of {counted(len(splits['test']), 'test text')}, training has {repeats:,} too.")
    sequences: dict[str, Any] = splits
    facts = {"vocabulary": len(vocabulary), "unknown_share": unknown}
    dataset = Dataset(**sequences, vocabulary=vocabulary, notes=notes, facts=facts, **fields)
    if source.level == "auto" and vocabulary.level != "subword":
        dataset.decided["level"] = vocabulary.level
    return dataset

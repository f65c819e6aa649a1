"""`data=conll`: sentences with a tag for each word."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal, NamedTuple

from annotated_types import Ge

from seqexp.base.bounds import Count
from seqexp.base.messages import log
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.source import Source
from seqexp.data.sources.corpus.documents import Corpus
from seqexp.data.sources.labelled.conll_format import Columns, Row, as_columns, blocks_of
from seqexp.data.sources.labelled.sentences import Encoder, Sentence
from seqexp.data.sources.labelled.splits import dataset_of, vocabulary_of, with_held_out
from seqexp.data.splits import named_splits
from seqexp.data.vocabulary.subwords import anchored
from seqexp.errors import UserError

_LONGEST_UNBROKEN = 1_000
"""A file of more words with no empty line has lost the ends of its sentences."""


class _Words(NamedTuple):
    words: list[str]
    tags: list[str]
    place: str


@dataclass(frozen=True, kw_only=True)
class Conll(Source):
    """Reads a word and its tags on each line, with an empty line after each sentence. CoNLL-U too.

    Args:
        column: The column of words, counted from 0. `auto` takes the first, skipping word numbers.
        target: The column of tags, by number or name. null takes the last, or CoNLL-U's `upos`.
        level: The token type. `auto` means `word`.
        tokenizer: A `tokenizer.json` or Hugging Face model name, used instead of `data.level`.
        min_count: Rarer words are represented only by their spelling.
        max_vocabulary: Keep only this many of the most frequent tokens.
        encoding: The text encoding, as a Python codec name. null detects it.
    """

    column: int | str = "auto"
    target: int | str | None = None
    level: Literal["auto", "word", "char", "byte", "bpe"] = "auto"
    tokenizer: str | None = None
    min_count: Count = 2
    max_vocabulary: Annotated[int, Ge(3)] | None = None
    encoding: str | None = None

    def read(self, task: str) -> Dataset:
        """Read the splits, and build the vocabulary from the training sentences."""
        return self._read(None)

    def read_again(self, task: str, encoding: Encoding) -> Dataset:
        """Read the splits with the vocabulary of an earlier run."""
        return self._read(encoding)

    def read_split(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Read another file of words with their tags."""
        notes: list[str] = []
        found = [words for table in self._tables(path, "data.test", notes) for words in self._tagged(table)]
        return list(_encoded(found, _encoder(encoding, notes)))

    def read_input(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Words in columns, with their tags or without; or plain text, with a sentence on each line."""
        notes: list[str] = []
        files = list(self._files(path, "input", notes))
        encoder = _encoder(encoding, notes)
        found: list[_Words] = []
        for name, text in files:
            blocks = blocks_of(text)
            if not _are_columns(text, blocks, encoding, encoder):
                log.info(f"{name} is read as plain text, with a sentence on each line.")
                found += [_Words(encoder.words(line), [], name) for line in text.split("\n") if line.strip()]
                continue
            table = as_columns(name, blocks)
            found += self._tagged(table) if self._has_tags(table, encoding) else self._untagged(table)
        return list(_encoded(found, encoder))

    def anchors(self) -> dict[str, Any]:
        """A tokenizer's file is among the paths."""
        return super().anchors() | anchored(self.tokenizer)

    def _read(self, earlier: Encoding | None) -> Dataset:
        notes: list[str] = []
        tables = {name: self._tables(path, f"data.{name}", notes) for name, path in named_splits(self).items()}
        first, *others = (table for own in tables.values() for table in own)
        given = {name: [words for table in own for words in self._tagged(table)] for name, own in tables.items()}
        for table in others:
            if table.width != first.width:
                raise UserError(
                    f"{table.name}, line {table.sentences[0][0].line}: it has {table.width} columns, and {first.name} "
                    f"has {first.width}. Give every file the same columns."
                )
        if first.width > 2 and self.target is None:
            notes.append(f"The tags are column {first.tag_column(None)}, counted from 0. data.target sets another.")
        splits = with_held_out(self, given, [" ".join(sentence.words) for sentence in given["train"]])
        words = (word for sentence in splits["train"] for word in sentence.words)
        texts = ("".join(f" {word}" for word in sentence.words) for sentence in splits["train"])
        vocabulary = vocabulary_of(self, words, texts, earlier)
        encoder = Encoder(vocabulary)
        encoded = {name: _encoded(split, encoder) for name, split in splits.items()}
        return dataset_of(self, encoded, vocabulary, notes, label_names=("tag",), dialect={"columns": str(first.width)})

    def _files(self, place: str | None, key: str, notes: list[str]) -> Iterator[tuple[str, str]]:
        corpus = Corpus(place, key, format="text", encoding=self.encoding, notes=notes)
        return ((document.file, document.text) for document in corpus.documents())

    def _tables(self, place: str | None, key: str, notes: list[str]) -> list[Columns]:
        return [as_columns(name, blocks_of(text)) for name, text in self._files(place, key, notes)]

    def _tagged(self, table: Columns) -> list[_Words]:
        word, tag = table.word_column(self.column), table.tag_column(self.target)
        first = table.sentences[0]
        if word == tag:
            raise UserError(
                f"{table.name}, line {first[0].line}: the words' column is that of the tags too. Write each tag after "
                "its word, with a space or a tab between them, or name its column with data.target."
            )
        if len(table.sentences) == 1 and len(first) > _LONGEST_UNBROKEN:
            raise UserError(
                f"{table.name}, line {first[0].line}: a sentence of {len(first):,} words begins here, and fills the "
                "file. Put an empty line after each sentence."
            )
        return [_Words(_cells(rows, word), _cells(rows, tag), _place(table, rows)) for rows in table.sentences]

    def _untagged(self, table: Columns) -> list[_Words]:
        word = table.word_column(self.column) if table.width > 1 else 0
        return [_Words(_cells(rows, word), [], _place(table, rows)) for rows in table.sentences]

    def _has_tags(self, table: Columns, encoding: Encoding) -> bool:
        """Whether the column of tags is there, and holds some of the run's."""
        if str(table.width) != encoding.dialect["columns"] and (self.target is not None or table.width == 1):
            return False
        tag = table.tag_column(self.target)
        found = {row.cells[tag] for rows in table.sentences for row in rows}
        return tag != table.word_column(self.column) and not found.isdisjoint(encoding.classes)


def _are_columns(text: str, blocks: list[list[Row]], encoding: Encoding, encoder: Encoder) -> bool:
    """Whether new data has a line for each word. Nearly all such lines have one count of cells."""
    rows = [row.cells for block in blocks for row in block]
    if not rows:
        return False
    width, count = Counter(map(len, rows)).most_common(1)[0]
    if count < 0.8 * len(rows):
        return False
    if width == 1:  # a sentence of a script with no spaces is one cell too
        return sum(len(encoder.words(cells[0])) for cells in rows) < 3 * len(rows)
    tags = set(encoding.classes)
    has_tags = 2 * sum(not tags.isdisjoint(cells[1:]) for cells in rows) > len(rows)
    has_layout = len(rows) > len(blocks) > 1 or text.count("\t") >= len(rows)
    if width > int(encoding.dialect["columns"]):
        return has_tags and has_layout
    return has_tags or has_layout


def _cells(rows: list[Row], column: int) -> list[str]:
    return [row.cells[column] for row in rows]


def _place(table: Columns, rows: list[Row]) -> str:
    return f"{table.name}, line {rows[0].line}"


def _encoder(encoding: Encoding, notes: list[str]) -> Encoder:
    assert encoding.vocabulary
    for note in notes:
        log.info(note)
    return Encoder(encoding.vocabulary)


def _encoded(sentences: list[_Words], encoder: Encoder) -> list[Sentence]:
    return [encoder.tagged(number, *sentence) for number, sentence in enumerate(sentences, 1)]

"""`data=text` with `data.target`: a table's rows, each with a text and its label."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqexp.base.messages import log
from seqexp.base.plain_text import counted, listing, quoted
from seqexp.data.dataset import Dataset, Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.limits import check_fits
from seqexp.data.sources.corpus.documents import Corpus, Document
from seqexp.data.sources.labelled.sentences import Encoder, Sentence
from seqexp.data.sources.labelled.splits import dataset_of, vocabulary_of, with_held_out
from seqexp.data.sources.labelled.targets import Targets, cell_text, column_of
from seqexp.data.sources.table.sheet import Findings, fold
from seqexp.data.spelling import split_words
from seqexp.data.splits import named_splits
from seqexp.errors import UserError

_BYTES_A_CHARACTER, _BYTES_A_ROW = 24, 1_500
"""About what a text takes in memory, with its tokens and their ids."""

_Example = tuple[int, Document, np.ndarray]
"""A row's number among those of its split's files, the row, and its [1,K] labels."""


@dataclass
class _Frame(Corpus):
    """A DataFrame's rows, in place of files."""

    frame: Any = None

    def blocks(self, by_line: bool = False) -> Iterator[Document]:
        cells = self.frame.rename(columns=str).astype(object)
        records = cells.where(cells.notna(), None).to_dict("records")
        rows = ({title: _as_in_json(cell) for title, cell in record.items()} for record in records)
        return self._in_column(f"The {self.key.removeprefix('data.')} DataFrame", enumerate(rows, 1))


def _as_in_json(cell: Any) -> Any:
    """pandas reads Parquet's lists as arrays."""
    if isinstance(cell, np.ndarray):
        return cell.tolist()
    return list(cell) if isinstance(cell, tuple | set) else cell


@dataclass(frozen=True)
class LabelledTexts:
    """Reads with the keys of `data=text`, which `source` holds. A place is a path or a DataFrame."""

    source: Any

    @property
    def targets(self) -> list[str]:
        """The columns of `data.target`."""
        target = self.source.target
        return list(map(str, target if isinstance(target, list) else [target]))

    def read(self, earlier: Encoding | None, frames: Mapping[str, Any]) -> Dataset:
        """The splits, of which `frames` holds those that are in memory. `earlier` lends its vocabulary."""
        source = self.source
        if not self.targets:
            raise UserError("data.target is not set. Name the column of labels with data.target=COLUMN.")
        is_labelled = earlier is not None and earlier.predicts != "tokens"
        findings = Findings(dialect=dict(earlier.dialect) if earlier and is_labelled else {})
        targets = Targets(self.targets, source.target_role, findings)
        column, given = source.column, {}
        for name, place in (named_splits(source) | dict(frames)).items():
            documents, column = self._documents(place, f"data.{name}", column, findings.notes)
            given[name] = self._examples(documents, targets, findings.notes)
        has_classes = not targets.are_numbers and len(targets.label_names) == 1
        classes = [labels[0, 0] for *_, labels in given["train"]] if has_classes else None
        splits = with_held_out(source, given, [document.text for _, document, _ in given["train"]], classes)
        texts = [document.text for _, document, _ in splits["train"]]
        vocabulary = vocabulary_of(source, (word for text in texts for word in split_words(text)), texts, earlier)
        encoder = Encoder(vocabulary)
        return dataset_of(
            source,
            {name: [_sentence(encoder, *example) for example in split] for name, split in splits.items()},
            vocabulary,
            findings.notes,
            label_names=targets.label_names,
            dialect=findings.dialect,
            decided={"column": column} if source.column == "auto" else {},
        )

    def read_new(self, place: Any, key: str, encoding: Encoding, needs_labels: bool) -> list[Sequence]:
        """Rows for a trained run. Unless it `needs_labels`, every row is kept, and so is each line of plain text."""
        assert encoding.vocabulary
        findings = Findings(dialect=dict(encoding.dialect))
        targets = Targets(self.targets, self.source.target_role, findings)
        documents, column = self._documents(place, key, self.source.column, findings.notes)
        encoder = Encoder(encoding.vocabulary)
        sentences: list[Sequence] = []
        if needs_labels:
            sentences += [_sentence(encoder, *one) for one in self._examples(documents, targets, findings.notes)]
        else:
            has_labels = all(any(column_of(row, name) for row in documents) for name in self.targets)
            labels = targets.read(documents)[:, None] if has_labels else [None] * len(documents)
            titles = dict.fromkeys(title for document in documents for title in document.columns or [column])
            for number, (document, own) in enumerate(zip(documents, labels, strict=True), 1):
                row = document.columns or {column: document.text}
                cells = {str(cell_text(title)): cell_text(row.get(title)) for title in titles}
                sentences.append(replace(_sentence(encoder, number, document, own), cells=cells))
        for note in findings.notes:
            log.info(note)
        return sentences

    def _documents(self, place: Any, key: str, column: str, notes: list[str]) -> tuple[list[Document], str]:
        """The rows that are not empty, and the column of their text."""
        source = self.source
        if fold(column) in map(fold, self.targets):
            raise UserError(f"{quoted(column)} is both data.column and data.target. Name the labels' own column.")
        keys = key, column, source.format, source.encoding, source.separator, tuple(self.targets), notes
        corpus = Corpus(place, *keys) if isinstance(place, str | None) else _Frame(None, *keys, frame=place)
        documents, size = [], 0
        for document in corpus.blocks(by_line=True):
            if document.columns or document.text.strip():
                documents.append(document)
                size += _BYTES_A_CHARACTER * len(document.text) + _BYTES_A_ROW
                if len(document.text) > 10_000 or len(documents) % 1_000 == 0:
                    check_fits(size, f"Reading {document.file} up to line {document.line}", "Use a part of it.")
        if not documents:
            name = place if isinstance(place, str) else "the DataFrame"
            raise UserError(f"{key}: {name} has no rows of data. Name a table that has some.")
        blank = [document for document in documents if not document.text.strip()]
        if blank:
            notes.append(
                f"{blank[0].file}: no text in {counted(len(blank), 'row')}, first at line {blank[0].line}. "
                "Such rows are kept, and all get the same prediction."
            )
        return documents, corpus.column

    def _examples(self, documents: list[Document], targets: Targets, notes: list[str]) -> list[_Example]:
        """The rows that have a label."""
        labels_NK = targets.read(documents)
        is_missing_NK = np.isnan(labels_NK) if targets.are_numbers else np.equal(labels_NK, np.array(None))
        kept = np.flatnonzero(~is_missing_NK.all(axis=1)).tolist()
        file = documents[0].file
        if not kept:
            raise UserError(f"{file} has no value in {listing(self.targets)}. Name another column with data.target.")
        if len(kept) < len(documents):
            notes.append(f"{file}: skipped {counted(len(documents) - len(kept), 'row')} with no label.")
        return [(at + 1, documents[at], labels_NK[at : at + 1]) for at in kept]


def _sentence(encoder: Encoder, number: int, document: Document, labels: np.ndarray | None) -> Sentence:
    sentence = encoder.sentence(number, document.text, {}, f"{document.file}, line {document.line}")
    sentence.labels = labels
    return sentence

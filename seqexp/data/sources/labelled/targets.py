"""The labels of texts: a class, yes or no for several labels, or numbers."""

from __future__ import annotations

import json
import math
import re
from typing import Any

import numpy as np
import pyarrow as pa

from seqexp.base.plain_text import listing, quoted
from seqexp.data.source import TargetRole
from seqexp.data.sources.corpus.documents import Document
from seqexp.data.sources.files import SURROGATE, half_a_pair
from seqexp.data.sources.labelled.label_lists import are_lists, labels_in
from seqexp.data.sources.table import Table
from seqexp.data.sources.table.cells.markers import MISSING
from seqexp.data.sources.table.cells.words import are_answers, has_na_code, read_classes
from seqexp.data.sources.table.sheet import Findings, Sheet, fold
from seqexp.errors import UserError

_FEW_CLASSES = 20
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?\d+,\d+", re.IGNORECASE | re.ASCII)
_MAY_BE_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}")


def column_of(document: Document, name: str) -> str | None:
    """The row's column of this name: as it is spelled, or else but for case and spacing."""
    if name in document.columns:
        return name
    return next((title for title in document.columns if fold(title) == fold(name)), None)


def cell_text(cell: Any) -> str | None:
    """A cell of any type, as text. Half of a surrogate pair is spelled as JSON spells it."""
    if isinstance(cell, list | dict):
        cell = json.dumps(cell, ensure_ascii=False, default=str)
    return None if cell is None or cell != cell else str(cell).encode(errors="backslashreplace").decode()


class Targets:
    """Reads the columns `names`. The first file settles how, and `findings.dialect` keeps that for any later one."""

    def __init__(self, names: list[str], role: TargetRole, findings: Findings) -> None:
        self.names, self.role, self.findings = names, role, findings

    @property
    def label_names(self) -> tuple[str, ...]:
        """The columns; or where the one column holds lists, the labels in them."""
        return tuple(json.loads(self.findings.dialect.get("listed", "[]")) or self.names)

    @property
    def are_numbers(self) -> bool:
        """As the task says, or else as the first file showed."""
        return self.findings.dialect.get("targets") == "numbers"

    def read(self, documents: list[Document]) -> np.ndarray:
        """[N,K] labels, with None or NaN for a missing one."""
        columns = {name: self._cells(documents, name) for name in self.names}
        first = columns[self.names[0]]
        is_open = "targets" not in self.findings.dialect and len(columns) == 1
        if "listed" in self.findings.dialect or (is_open and are_lists(first)):
            return self._listed(documents, first)
        texts = {name: [(cell_text(cell) or "").strip() for cell in cells] for name, cells in columns.items()}
        if "targets" not in self.findings.dialect:
            self.findings.dialect["targets"] = "numbers" if self._choose_numbers(texts) else "classes"
        if self.are_numbers:
            return np.stack([_numbers(documents, name, cells) for name, cells in texts.items()], axis=1)
        arrays = {name: pa.chunked_array([cells], pa.string()) for name, cells in texts.items()}
        sheet = Sheet("", Table(target=list(self.names), spelling="loose"), self.findings, [], arrays)
        known = json.loads(self.findings.dialect.get("classes", "[]")) or set(texts[self.names[0]]) - {""}
        return np.stack([read_classes(sheet, name, has_na_code(known)) for name in self.names], axis=1)

    def _cells(self, documents: list[Document], name: str) -> list[Any]:
        """A line of JSON may leave its label out, but some row of each file must have the column."""
        titles = [column_of(document, name) for document in documents]
        labelled = {document.file for document, title in zip(documents, titles, strict=True) if title is not None}
        for document in documents:
            if document.file not in labelled:
                has = f"Its columns are {listing(list(document.columns), 30)}."
                cure = has if document.columns else "It was read as plain text. If it is a table, set data.format=csv."
                raise UserError(f"data.target: {document.file} has no column {quoted(name)}. {cure}")
        cells = [document.columns.get(title or "") for document, title in zip(documents, titles, strict=True)]
        _refuse_surrogates(documents, cells)
        return cells

    def _choose_numbers(self, texts: dict[str, list[str]]) -> bool:
        if self.role in ("number", "class"):
            return self.role == "number"
        present = [cell for cells in texts.values() for cell in cells if cell.casefold() not in MISSING]
        numbers = [float(cell.replace(",", ".")) for cell in present if _NUMBER.fullmatch(cell)]
        if 2 * len(numbers) <= len(present):
            return False
        if len(texts) > 1:
            return not are_answers(list(set(present)))
        values = sorted(set(numbers))
        count_up = values[0] in (0, 1) and values[-1] - values[0] + 1 == len(values)
        are_ids = all(value.is_integer() for value in values) and (len(values) <= _FEW_CLASSES or count_up)
        if not are_ids or 2 * len(values) > len(numbers):
            self.findings.notes.append(
                f"{quoted(self.names[0])} is read as a number. For classes: task=classification."
            )
            return True
        if len(values) > 2:
            self.findings.notes.append(
                f"{quoted(self.names[0])} is read as {len(values)} classes. For a number: task=regression."
            )
        return False

    def _listed(self, documents: list[Document], cells: list[Any]) -> np.ndarray:
        """A column of yes or no for each label that the first file's lists hold."""
        rows = list(map(labels_in, cells, documents))
        _refuse_surrogates(documents, ["".join(row or ()) for row in rows])
        found = set().union(*filter(None, rows))
        self.findings.dialect.setdefault("listed", json.dumps(sorted(found)))
        names = self.label_names
        if unknown := sorted(found - set(names)):
            self.findings.notes.append(f"The training data lacks the labels {listing(unknown)}: they are not scored.")
        return np.array([[None if row is None else int(name in row) for name in names] for row in rows], object)


def _refuse_surrogates(documents: list[Document], labels: list[Any]) -> None:
    for document, label in zip(documents, labels, strict=True):
        if isinstance(label, str) and SURROGATE.search(label):
            raise half_a_pair(document.file, document.line)


def _numbers(documents: list[Document], name: str, cells: list[str]) -> np.ndarray:
    has_decimal_comma = any("," in cell and not _MAY_BE_THOUSANDS.fullmatch(cell) for cell in cells)
    values = np.full(len(cells), np.nan)
    for row, (document, cell) in enumerate(zip(documents, cells, strict=True)):
        if cell.casefold() in MISSING:
            continue
        place = f"{document.file}, line {document.line}, column {quoted(name)}: {quoted(cell)}"
        if not _NUMBER.fullmatch(cell) or math.isinf(float(cell.replace(",", "."))):
            raise UserError(f"{place} is not a number. Correct it or leave it empty, or use task=classification.")
        if "," in cell and not has_decimal_comma:
            raise UserError(f"{place} may have a decimal comma, or one between thousands. Write it with no comma.")
        values[row] = float(cell.replace(",", "."))
    return values

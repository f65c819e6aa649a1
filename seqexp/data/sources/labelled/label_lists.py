"""Cells that hold a list of labels. In a CSV file the list is text, as Python, NumPy or JSON writes it."""

from __future__ import annotations

import ast
import re
import warnings
from typing import Any

from seqexp.base.plain_text import quoted
from seqexp.data.sources.corpus.documents import Document
from seqexp.data.sources.table.cells.markers import MISSING
from seqexp.errors import UserError

_TEXT = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_NUMPY_TYPE = r"np\.\w++\("
_ITEM = re.compile(rf"\s*+(?:{_NUMPY_TYPE})?({_TEXT}|-?\d++(?:\.\d*+)?(?:e[-+]?\d++)?)\)?\s*+,?\s*+")
_OPENS_WITH_TEXT = re.compile(rf"""[\[({{]\s*(?:{_NUMPY_TYPE})?['"]""")


def are_lists(cells: list[Any]) -> bool:
    """Whether a column holds lists. Among other values, `[0, 10]` is an interval, and so the name of a class."""
    if any(isinstance(cell, list) for cell in cells):
        return True
    texts = {cell.strip() for cell in cells if isinstance(cell, str) and not _is_missing(cell)}
    if any(_OPENS_WITH_TEXT.match(text) and _parsed(text) for text in texts):
        return True
    return bool(texts) and all(text.startswith("[") and _parsed(text) is not None for text in texts)


def labels_in(cell: Any, document: Document) -> set[str] | None:
    """The labels in a cell of such a column, or None if it is missing. A value that is no list is one label."""
    if cell is None or (isinstance(cell, str) and _is_missing(cell)):
        return None
    place = f"{document.file}, line {document.line}: {quoted(cell)}"
    labels = cell if isinstance(cell, list) else _parsed(str(cell).strip())
    if labels is None:
        if _OPENS_WITH_TEXT.match(str(cell).strip()):
            raise UserError(f'{place} is not a whole list of labels. Write it as ["a", "b"].')
        labels = [cell]
    numbers = [label for label in labels if isinstance(label, int | float)]
    if len(set(numbers)) < len(numbers) or any(number % 1 for number in numbers):
        raise UserError(
            f"{place} is a vector, and not a list of labels. Give each of its numbers a column, and list those "
            "columns in data.target."
        )
    return set(map(str, labels))


def _is_missing(text: str) -> bool:
    return text.strip().casefold() in MISSING


def _parsed(text: str) -> list[Any] | None:
    """Item by item, for NumPy writes no commas, and Python's parser would join `['a' 'b']` into one label."""
    if text == "set()":
        return []
    if text[:1] + text[-1:] not in ("[]", "()", "{}"):
        return None
    inside, items, at = text[1:-1].strip(), [], 0
    while at < len(inside):
        item = _ITEM.match(inside, at)
        if not item:
            return None
        try:
            with warnings.catch_warnings(action="ignore"):  # of an unknown escape, which stays as it is
                items.append(ast.literal_eval(item[1]))
        except (SyntaxError, ValueError):
            return None
        at = item.end()
    return [_with_pairs_joined(item) if isinstance(item, str) else item for item in items]


def _with_pairs_joined(label: str) -> str:
    """JSON escapes an emoji as a surrogate pair, whose halves Python's parser leaves apart."""
    return label.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")

"""A comparison's table for a paper: as numbers in a CSV file, and as LaTeX."""

from __future__ import annotations

import unicodedata
from pathlib import Path

import pandas as pd

from seqexp.comparison import ranking
from seqexp.comparison.comparison import Comparison
from seqexp.inference.spreadsheet import write_csv

_ABBREVIATIONS = {"bits per character": "BPC", "bits per byte": "BPB"}  # in full, the table is wider than a page
_MAX_LENGTH = 120  # TeX refuses a line that is several metres wide
_ESCAPES = {
    **{char: f"\\{char}" for char in "#$%&_{}"},
    **{char: f"${char}$" for char in "<>|"},
    **{"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", '"': r"\texttt{\char34}"},
    **{"[": "{[}", "*": "{*}", "`": "{}`", "-": "-{}"},  # they would join the \\ before them, or make a ligature
    **{"±": r"$\pm$", "−": "$-$", "°": r"$^\circ$", "µ": r"$\mu$", "…": r"\dots{}", "ß": r"\ss{}", "ø": r"\o{}"},
}
_ACCENTS = dict(
    zip("\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0327", "`'^~=u.\"rHvc", strict=True)
)


def write_csv_table(path: Path, comparison: Comparison) -> None:
    """A row for each group, the best first, with one unrounded number in a cell."""
    test = comparison.test_metric
    names = ranking.settings(comparison)
    ranks = dict(zip(comparison.groups, comparison.ranks, strict=True))
    rows = []
    for index, group in enumerate(comparison.all_groups):
        row: dict[str, object] = {"rank": ranks.get(group)}
        row |= {key: column[index] for key, column in names.items()}
        row |= {"metric": comparison.metric, "mean": group.mean(), "std": group.std(), "runs": len(group.scored)}
        if comparison.baseline:
            gap = vars(group.against_baseline) if group.against_baseline else {}
            row |= {key: gap.get(key) for key in ("difference", "low", "high")}
        row |= {"test_metric": test, "test_mean": group.mean(test), "test_std": group.std(test), "width": group.width}
        row |= {"parameters": group.mean("model/parameters"), "training_seconds": group.mean("speed/training_seconds")}
        rows.append(row | {"failed": len(group.ids("FAILED")), "pruned": len(group.ids("PRUNED"))})
    write_csv(path, [pd.DataFrame(rows, dtype=object)])


def latex(comparison: Comparison) -> str:
    """The ranked groups as a `tabular` in small type, in ASCII and with no need of any package."""
    names = ranking.settings(comparison, ranking.for_paper)
    results = ranking.results(comparison)
    groups = comparison.groups
    counts = sorted({len(group.scored) for group in groups})
    caption = f"{ranking.heading(comparison)} Runs in a row: {' or '.join(map(str, counts))}."
    has_intervals = any(gap.low != gap.high for group in groups if (gap := group.against_baseline))
    difference = "difference (95%)" if has_intervals else "difference"
    if comparison.baseline:
        results[difference] = [ranking.difference(comparison, group) for group in groups]
        caption += f" The difference is in {comparison.metric}."
    if len(counts) == 1:  # the caption has it
        del results["runs"]
    wanted = [comparison.metric, difference, "runs", comparison.test_metric, "parameters"]
    numbers = {_heading(head): results[head] for head in wanted if head in results}
    numbers = {head: [cell.replace("-", "−") for cell in column] for head, column in numbers.items()}
    columns = [[head, *column[: len(groups)]] for head, column in (*names.items(), *numbers.items())]
    header, *rows = (" & ".join(map(as_latex, row)) + r" \\" for row in zip(*columns, strict=True))
    notes = [f"% {as_latex(note, None)}" for note in (caption, *comparison.warnings)]
    opening = rf"{{\footnotesize\tabcolsep=3pt\begin{{tabular}}{{{'l' * len(names)}{'r' * len(numbers)}}}"
    lines = [*notes, opening, r"\hline", header, r"\hline"]
    for section in comparison.sections:
        lines += [*(rows[groups.index(group)] for group in section), r"\hline"]
    return "\n".join([*lines, r"\end{tabular}}", ""])


def _heading(metric: str) -> str:
    words = metric.replace("/", " ").replace("_", " ")
    for phrase, abbreviation in _ABBREVIATIONS.items():
        words = words.replace(phrase, abbreviation)
    return words


def as_latex(text: str, max_length: int | None = _MAX_LENGTH) -> str:
    """Escape any text. A character that LaTeX's own fonts lack is shown by its code."""
    text = unicodedata.normalize("NFC", text)
    return "".join(map(_escape, f"{text[:max_length]}…" if max_length and len(text) > max_length else text))


def _escape(char: str) -> str:
    if char in _ESCAPES or " " <= char <= "~":
        return _ESCAPES.get(char, char)
    base, *marks = list(unicodedata.normalize("NFD", char))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return " " if char.isspace() else f"{{[U+{ord(char):04X}]}}"

"""Read a table, and decide what its rows are."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from seqexp.base.plain_text import override
from seqexp.data.sources.table.keys.ids import find_ids
from seqexp.data.sources.table.keys.layouts import find_layout
from seqexp.data.sources.table.keys.order import doubt_backward_rows, doubt_fiscal_years
from seqexp.data.sources.table.keys.times import find_time
from seqexp.data.sources.table.reading import read_sheet
from seqexp.data.sources.table.settings import TableSettings
from seqexp.data.sources.table.sheet import Findings, naming
from seqexp.data.sources.table.steps.grouping import Grouping, group
from seqexp.errors import UserError


def read_steps(place: Any, key: str, source: TableSettings, wanted: list[str], findings: Findings) -> Grouping:
    """The steps of `place`, which the setting `key` gave. `wanted` are names that a header should hold."""
    sheet = read_sheet(place, key, source, wanted, findings)
    if source.layout == "auto" and (layout := find_layout(sheet)) != "long":
        for remarks in (findings.notes, findings.warnings, findings.doubts):
            remarks.clear()
        findings.decide("layout", layout)
        sheet = read_sheet(place, key, replace(source, layout=layout), wanted, findings)
    if "auto" not in (sheet.source.time, sheet.source.id):
        return group(sheet)
    filled = replace(replace(sheet, findings=Findings()).without_empty_rows(), findings=findings)
    time = []
    if filled.source.time == "auto":
        time = find_time(filled) if len(filled) else []
        if time:
            doubt_fiscal_years(filled, time)
        elif len(filled):
            doubt_backward_rows(filled)
        filled = filled.deciding(time=naming(time))
    try:
        if filled.source.id == "auto":
            filled = filled.deciding(id=naming(find_ids(filled)))
        sheet = replace(sheet, source=filled.source)
        if len(filled) < len(sheet) and sheet.source.listed("id", "time"):  # or else they are steps with no values
            sheet = sheet.without_empty_rows()
        return group(sheet)
    except UserError as error:
        if not time:
            raise
        taken = f"The time was decided as {override('time', naming(time))}; data.time=none keeps the file's order."
        raise UserError(f"{error}\n{taken}") from None

"""The order and the names of the rows and columns in `table.tex`."""

import pytest

from seqexp.tracking.store import TRAINING_TAG


def table(workspace, *arguments):
    """The cells of each row, by section. The header is the first."""
    text = (workspace.command("compare", *arguments).folder / "table.tex").read_text()
    sections = text.split("\\hline\n")[1:-1]
    return [[row.removesuffix(r" \\").split(" & ") for row in section.splitlines()] for section in sections]


@pytest.mark.parametrize(
    ("checksums", "expected"),
    [
        ("ab", [[["lstm", "4"], ["gru", "4"]], [["gru", "16"], ["lstm", "16"]]]),
        ("aa", [[["gru", "16"], ["lstm", "4"], ["lstm", "16"], ["gru", "4"]]]),
    ],
)
def test_each_validation_set_has_a_ranked_section_of_its_own(module_workspace, log_run, checksums, expected):
    for score, (cell, items) in enumerate([("gru", 16), ("lstm", 4), ("lstm", 16), ("gru", 4)]):
        checksum = {"data.checksum.valid": checksums[items == 16]}
        log_run(checksums, score, {"cell": cell, "data.items": items}, **checksum)
    _, *sections = table(module_workspace, f"sweep={checksums}")
    assert [[row[:2] for row in section] for section in sections] == expected


def test_a_list_of_cells_is_named_without_brackets(module_workspace, log_run):
    for score, cells in enumerate((["lstm"], ["gru", "lstm"])):
        log_run("lists", score, {"model.cells": cells}, **{TRAINING_TAG: "3"})
    _, rows = table(module_workspace, "sweep=lists")
    assert [row[0] for row in rows] == ["lstm", "gru+lstm"]


def test_headings_are_short_and_promise_no_interval_that_is_missing(module_workspace, log_run):
    for score, cell in enumerate(("gru", "lstm")):
        log_run("bits", score, {"cell": cell}, name="bits_per_character")
    (header,), _ = table(module_workspace, "sweep=bits", "baseline=cell=gru")
    assert header == ["cell", "valid BPC", "difference", "test BPC", "parameters"]


@pytest.mark.parametrize("baseline", [[], ["baseline=cell=lstm", "x=data.items"]])
def test_no_lead_or_verdict_crosses_from_one_data_set_to_another(module_workspace, log_run, baseline):
    sweep = f"sets{len(baseline)}"
    for cell, items, score in [("gru", 16, 10), ("lstm", 4, 20), ("lstm", 16, 35), ("gru", 4, 40)]:
        for seed in range(3):
            settings = {"cell": cell, "data.items": items, "seed": seed}
            log_run(sweep, score + seed, settings, **{"data.checksum.valid": str(items)})
    done = module_workspace.command("compare", f"sweep={sweep}", *baseline)
    groups = done.result["groups"]
    assert [group["lead"] and group["lead"]["difference"] for group in groups] == [20, None, 25, None]
    if baseline:
        assert [group["against_baseline"]["difference"] for group in groups] == [0, 20, -25, 0]
    page = (done.folder / "report.html").read_text()
    assert "cell=lstm data.items=4 leads cell=gru data.items=4 by 20" in page
    assert "cell=gru data.items=16 leads cell=lstm data.items=16 by 25" in page
    assert done.result["warnings"] == []

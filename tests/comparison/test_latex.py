"""The order and the names of the rows and columns in `table.tex`."""

import pytest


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


def test_headings_are_short_and_promise_no_interval_that_is_missing(module_workspace, log_run):
    for score, cell in enumerate(("gru", "lstm")):
        log_run("bits", score, {"cell": cell}, name="bits_per_character")
    (header,), _ = table(module_workspace, "sweep=bits", "baseline=cell=gru")
    assert header == ["cell", "valid BPC", "difference", "test BPC", "parameters"]

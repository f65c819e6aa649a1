import csv

import pandas as pd
import pytest

from seqexp.base.messages import log_to_terminal
from seqexp.errors import UserError
from seqexp.inference.outputs import csv_path
from seqexp.inference.spreadsheet import write_csv


def test_text_that_would_be_a_formula_is_marked_and_nothing_else_is(tmp_path):
    formulas = ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", "\r=1", "  =1"]
    plain = ["-5", "+1.5e3", "007", "a=b", 'x,"y"\nz', "a\r=1", "é"]
    write_csv(tmp_path / "t.csv", [pd.DataFrame({"=id": cells, "value": -1.5}) for cells in (formulas, plain)])
    with open(tmp_path / "t.csv", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    assert header == ["'=id", "value"]
    assert rows == [[cell, "-1.5"] for cell in [*(f"'{one}" for one in formulas), *plain]]


def test_a_failure_half_way_leaves_the_old_file(tmp_path):
    def frames():
        yield pd.DataFrame({"a": [1]})
        raise KeyboardInterrupt

    (tmp_path / "t.csv").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_csv(tmp_path / "t.csv", frames())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize(("name", "warned"), [("next.json", True), ("next.tsv", True), ("NEXT.CSV", False)])
def test_a_name_that_promises_another_format_is_warned_of(tmp_path, capsys, name, warned):
    log_to_terminal()
    assert csv_path(str(tmp_path / name), tmp_path / "t.csv") == tmp_path / name
    assert (name in capsys.readouterr().err) == warned


@pytest.mark.parametrize("name", ["next.xlsx", "next.XLS", "next.parquet"])
def test_a_name_under_which_no_program_would_open_the_file_is_refused(tmp_path, name):
    with pytest.raises(UserError, match=r"output=next\.csv"):
        csv_path(name, tmp_path / "t.csv")

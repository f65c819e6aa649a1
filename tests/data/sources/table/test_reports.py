"""Tables as people export them: with totals, copies of rows, a box at the side, or groups that are named once."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from seqexp.data.dataset import checksum
from seqexp.data.sources.table import Table
from seqexp.errors import UserError

DAYS = pd.date_range("2023-01-02", periods=28).strftime("%Y-%m-%d")
A, B = np.random.default_rng(0).integers(1100, 2900, (2, 28)).tolist()


def rows(pattern, a=A, b=B):
    return [pattern.format(day=day, a=x, b=y, both=x + y) for day, x, y in zip(DAYS, a, b, strict=True)]


@pytest.fixture
def read(tmp_path):
    """Each series' values, and the dataset. Its stored decisions must read it in the same way."""

    def read(*lines, **keys):
        (tmp_path / "t.csv").write_text("\n".join(lines) + "\n")
        source = Table(train=str(tmp_path / "t.csv"), valid_share=0, test_share=0, **{"target": "sales"} | keys)
        dataset = source.read("forecast")
        assert checksum(replace(source, **dataset.decided).read("forecast").train) == checksum(dataset.train)
        at = dataset.features.index("sales")
        return {series.id: series.values[:, at].tolist() for series in dataset.train}, dataset

    return read


@pytest.mark.parametrize("last", [f"{DAYS[-1]},TOTAL,{sum(A)}", f",,{sum(A)}"])
def test_a_last_total_is_no_step(read, last):
    assert read("day,item,sales", *rows("{day},,{a}"), last)[0] == {"t": A}


@pytest.mark.parametrize("total", [sum(A + B), A[-1] + B[-1], 20_000])
def test_a_last_total_is_no_series(read, total):
    assert read("day,store,sales", *rows("{day},a,{a}\n{day},b,{b}"), f"{DAYS[-1]},Total,{total}")[0] == {
        "a": A,
        "b": B,
    }


@pytest.mark.parametrize("day", ["", DAYS[-1]])
def test_subtotals_are_skipped(read, day):
    lines = [*rows("a,{day},{a}"), f"a Total,{day},{sum(A)}", *rows("b,{day},{b}"), f"b Total,{day},{sum(B)}"]
    assert read("store,day,sales", *lines, f"Grand Total,,{sum(A + B)}")[0] == {"a": A, "b": B}


@pytest.mark.parametrize("time", ["auto", "none"])
def test_totals_among_the_dates_are_skipped(read, time):
    lines = rows("{day},{a}")
    assert read("day,sales", *lines[:14], "Total 1,9", *lines[14:], "Total 2,9", time=time)[0] == {"t": A}


def test_a_total_at_each_time_is_a_series_but_is_never_added_to_its_parts(read):
    lines = ["day,store,sales", *rows("{day},Total,{both}\n{day},a,{a}\n{day},b,{b}")]
    series, dataset = read(*lines)
    assert series == {"a": A, "b": B, "Total": np.add(A, B).tolist()}
    assert any("Total" in note for note in dataset.notes)
    assert read(*lines, id="none", aggregate="sum")[0] == {"t": series["Total"]}


def test_a_product_may_be_called_total(read):
    lines = rows("{day},Soap,{a}\n{day},Paste Total,{b}")
    assert read("day,item,sales", *lines)[0] == {"Soap": A, "Paste Total": B}


def test_a_last_row_with_no_time_and_a_usual_value_is_refused(read):
    with pytest.raises(UserError, match="line 30"):
        read("day,sales", *rows("{day},{a}"), ",2000")


def test_a_comma_beside_american_dates_marks_thousands(read):
    lines = [f'1/{day}/23,"{value:,}"' for day, value in enumerate(A, 1)]
    assert read("day,sales", *lines, f',"{sum(A):,}"')[0] == {"t": A}


def test_copies_of_rows_count_once_on_a_grid(read):
    lines = rows("{day},a,{a}\n{day},b,{b}")
    lines = ["day,store,sales", *lines[:20], *lines[15:]]
    assert read(*lines, id="store")[0] == {"a": A, "b": B}
    weeks = read(*lines, id="store", interval="7d", aggregate="sum")[0]
    assert weeks["b"] == np.reshape(B, (4, 7)).sum(axis=1).tolist()
    assert len(read(*lines, id="store", interval="none")[0]["a"]) == 33


def test_events_that_are_all_alike_are_no_copies(read):
    lines = rows("{day},5")
    assert read("day,sales", *lines, *lines[:3], aggregate="sum")[0] == {"t": [10] * 3 + [5] * 25}


@pytest.mark.parametrize(("title", "at"), [("", 0), ("Value", 0), ("", 26)])
def test_a_box_beside_the_data_is_no_feature(read, title, at):
    lines = rows("{day},{a},,,")
    lines[at : at + 2] = lines[at][:-1] + "Average,2000", lines[at + 1][:-1] + f"Total,{sum(A)}"
    series, dataset = read(f"day,sales,,Summary,{title}", *lines)
    assert (series, dataset.features) == ({"t": A}, ("sales",))


def test_a_group_that_is_named_once_holds_for_the_rows_below(read):
    a, b = "a" + "\n".join(rows(",{day},{a}")), "b" + "\n".join(rows(",{day},{b}"))
    assert read("store,day,sales", a, "a Total,,1", ",,", b)[0] == {"a": A, "b": B}
    assert read("store,day,sales", b, id="store")[0] == {"b": B}
    assert read("day,store,sales", *rows("{day},a,{a}\n,b,{b}"))[0] == {"a": A, "b": B}


def test_a_target_that_is_a_value_is_no_column(read):
    with pytest.raises(UserError, match=r'data\.target.*no column "temp".*"variable"'):
        read("day,variable,value", *rows("{day},temp,{a}\n{day},wind,{b}"), target="temp")

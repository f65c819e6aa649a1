"""Values as people type them: amounts, marks, markers, and one word in several spellings."""

import csv
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from seqexp.data.sources.table import Table
from seqexp.data.sources.table.cells.numerals import parse_cells, parse_quantity
from seqexp.errors import UserError
from seqexp.tasks import Classification, NextStep

NAN = np.nan
DAYS = np.arange("2024-01-13", "2024-06-01", dtype="M8[D]").astype(str).tolist()
MONTHS = np.arange("1990-01", "2002-01", dtype="M8[M]").astype(str).tolist()
STYLES = [(",", "date", DAYS), (";", "Monat", MONTHS)]
READINGS = np.random.default_rng(0).normal(12, 3, 100).round(2).tolist()


@pytest.fixture(params=STYLES, ids=["days with commas", "months with semicolons"])
def table(request, tmp_path):
    def table(columns, file="t.csv", separator=request.param[0], times=None, **settings):
        _, time, periods = request.param
        rows = zip(*columns.values(), strict=True)
        with (tmp_path / file).open("w", encoding="utf-8", newline="") as opened:
            writer = csv.writer(opened, delimiter=separator)
            writer.writerow([time, *columns])
            writer.writerows([periods[times[at] if times else at], *row] for at, row in enumerate(rows))
        whole = {"valid_share": 0, "test_share": 0, "id": "none", "layout": "long"}
        return Table(train=str(tmp_path / file), time=time, **whole | settings)

    return table


def read(source, task="forecast"):
    """The dataset, which the keys that were decided must give again."""
    dataset = source.read(task)
    again = replace(source, **dataset.decided).read(task)
    assert again.features == dataset.features
    for split in ("train", "test"):
        for one, other in zip(getattr(dataset, split), getattr(again, split), strict=True):
            np.testing.assert_array_equal(one.values, other.values)
    return dataset


def column(dataset, name):
    return dataset.train[0].values[:, dataset.features.index(name)]


def encoding_of(dataset):
    return replace(NextStep().fit(dataset), categories=dataset.categories, dialect=dataset.dialect)


AMOUNTS = {
    "$1,234.50|$852.21|-$5.00|($45.10)| $(3.00)| $ -   ": [1234.5, 852.21, -5, -45.1, -3, 0],
    "1.234,50 €|852,21\xa0€|-5,00 €|12,- €|7 EUR": [1234.5, 852.21, -5, 12, 7],
    "CHF 1'234.50|CHF 12.-|7.25": [1234.5, 12, 7.25],
    "Rs.500|Rs. 12,34,567.50|Rs.20": [500, 1234567.5, 20],
    "$1,382|$987|$1,450": [1382, 987, 1450],
    "12.5%|-3%|0|100.0%": [12.5, -3, 0, 100],
    "12,5 %|13,25 %|7 %": [12.5, 13.25, 7],
    "31.2K|950|1.1k|2.5M|3bn": [31200, 950, 1100, 2_500_000, 3e9],
    "£1.5m|£300k|£20": [1_500_000, 300_000, 20],
    "4.0 |4.1 e|: |12.3 p|: c|7.5*|8.5 (r)|9.5[1]|..|2 bp": [4, 4.1, NAN, 12.3, NAN, 7.5, 8.5, 9.5, NAN, 2],
    "21.5 °C|−3.0 °C|?|19 °C": [21.5, -3, NAN, 19],
    "293.1 K|290 K|288.5 K": [293.1, 290, 288.5],
    "1.5m|2m|0.5m": [1.5, 2, 0.5],
    "1,200.50| -   |(3.00)|１２．５": [1200.5, 0, -3, 12.5],
}


@pytest.mark.parametrize("cells", AMOUNTS)
def test_amounts_units_and_footnotes_are_read_as_their_numbers(table, cells):
    dataset = read(table({"x": cells.split("|")}))
    np.testing.assert_array_equal(column(dataset, "x"), AMOUNTS[cells])
    assert not dataset.warnings


def test_yes_and_no_among_ones_and_zeros_are_those(table):
    dataset = read(table({"x": ["1", "0", "yes", "N", "TRUE"]}, features="x", categories="none"))
    assert column(dataset, "x").tolist() == [1, 0, 1, 0, 1]


@pytest.mark.parametrize(
    ("text", "features", "values"),
    [
        ("2.5%,50%|7,9|3,5", ("2.5%", "50%"), [[7, 9], [3, 5]]),
        ("12%|15%|14%", ("f0",), [[12], [15], [14]]),
        ("rate|12,5%|13%|14,5%", ("rate",), [[12.5], [13], [14.5]]),
        ("price|1.200,50 €|3,25 €", ("price",), [[1200.5], [3.25]]),
        ("Budget $500|$12;7|$9;3|$11;5", ("f0", "f1"), [[12, 7], [9, 3], [11, 5]]),
    ],
)
def test_amounts_are_told_from_a_header(tmp_path, text, features, values):
    (tmp_path / "t.csv").write_text(text.replace("|", "\n"), "utf-8")
    dataset = Table(train=str(tmp_path / "t.csv"), valid_share=0, test_share=0).read("forecast")
    assert (dataset.features, dataset.train[0].values.tolist()) == (features, values)


@pytest.mark.parametrize("mark", ".,")
def test_a_cell_alone_is_read_as_it_is_in_a_column(mark):
    texts = [*"|".join(AMOUNTS).split("|"), "1.5e3K", "10²", "5 May", "2024-01", "1d3", "?1.5", "(5", "--5", "1.5.5"]
    values, units, _ = parse_cells(pa.array(texts), mark)
    found = [None if np.isnan(value) else (value, unit) for value, unit in zip(values, units, strict=True)]
    assert found == [parse_quantity(text, mark) for text in texts]
    assert found[-9:] == [None, None, None, None, (1000, ""), None, None, None, None]


@pytest.mark.parametrize("cells", ["$5|$6|€7", "5 kg|6 kg|700 g", "12%|13%|0.14", "5|6|7a", "5 s|6 s|7 d", "5|6|-"])
def test_a_cell_in_another_unit_is_refused_with_its_line(table, cells):
    with pytest.raises(UserError, match='line 4, column "x"'):
        table({"x": cells.split("|")}, features="x").read("forecast")


def test_codes_that_hold_a_number_are_no_amounts(table):
    codes = {"seat": ["12A", "3C", "7D"], "rank": ["1st", "2nd", "3rd"], "part": ["S1", "S2", "S3"]}
    assert table(codes | {"x": [5, 3, 4]}, categories="none").read("forecast").features == ("x",)


def test_exact_spelling_leaves_amounts_out_as_earlier_runs_did(table):
    source = table({"price": ["$5", "$6", "$4"], "x": [5, 3, 4]}, spelling="exact", categories="none")
    assert source.read("forecast").features == ("x",)


@pytest.mark.parametrize(("separator", "mark"), [(";", ","), ("\t", ","), (";", ".")])
def test_a_mark_that_may_be_for_thousands_beside_decimals_is_refused_until_a_key_says(table, separator, mark):
    cells = {"visitors": ["987", f"1{mark}382", "850"], "temp": [f"10{mark}4", f"6{mark}9", "7"]}
    source = table(cells, separator=separator)
    with pytest.raises(UserError, match=r'line 3, column "visitors".*data\.thousands.*data\.decimal'):
        source.read("forecast")
    assert read(replace(source, thousands=mark)).train[0].values.tolist() == [[987, 10.4], [1382, 6.9], [850, 7]]
    assert column(read(replace(source, decimal=mark)), "visitors").tolist() == [987, 1.382, 850]


@pytest.mark.parametrize(
    ("separator", "cells", "values", "decided"),
    [
        (",", {"x": ["987", "1,382"]}, [987, 1382], (".", ",")),
        (";", {"x": ["987", "1.382"], "y": ["1,5", "2"]}, [987, 1382], (",", ".")),
        (";", {"x": ["2,125", "1,382"], "y": ["1,5", "2"]}, [2.125, 1.382], (",", None)),
        (";", {"x": ["1,5", "2"], "y": ["1.5", "2"]}, [1.5, 2], (None, None)),
    ],
)
def test_the_marks_are_decided_where_the_file_shows_them(table, separator, cells, values, decided):
    dataset = read(table(cells, separator=separator))
    assert column(dataset, "x").tolist() == values
    assert (dataset.decided.get("decimal"), dataset.decided.get("thousands")) == decided


@pytest.mark.parametrize(
    "cells", [["1,382", "2,450"], ["1,5", "1.234", "2,5"], ["987 €", "1.382 €"], ["987", "1.380"] * 5]
)
def test_a_mark_with_no_other_clue_is_refused(table, cells):
    with pytest.raises(UserError, match=r"data\.thousands"):
        table({"x": cells}).read("forecast")


def test_a_later_file_has_the_trained_marks_unless_it_shows_its_own(table):
    source = table({"x": ["987", "1,382"], "y": ["1.5", "2"]})
    dataset = source.read("forecast")
    stored = replace(source, **dataset.decided)
    for cells in ({"x": ["1,450"], "y": ["2"]}, {"x": ["1.450"], "y": ["2,0"]}):
        (later,) = stored.read_input(table(cells, "new.csv").train, encoding_of(dataset))
        assert later.values.tolist() == [[1450, 2]]


def marked(marker, rows):
    return [marker if at in rows else value for at, value in enumerate(READINGS)]


@pytest.mark.parametrize(("marker", "stored"), [(-200, -200), (-99.9, -99.9), (9999, "temp=9999")])
def test_a_marker_is_missing_unless_the_user_lists_others(table, marker, stored):
    source = table({"temp": marked(marker, [3, 40, 99])}, test_share=0.2)
    dataset = read(source)
    assert dataset.decided["missing"] == [stored]
    np.testing.assert_array_equal(dataset.test[0].values[:, 0], marked(NAN, [3, 40, 99]))
    accepted = replace(source, missing=[]).read("forecast")
    assert (column(accepted, "temp")[3], accepted.warnings) == (marker, [])


def test_a_marker_of_one_column_is_a_value_of_another(table):
    profit = [-200, *range(-495, 495, 10)]
    dataset = read(table({"temp": marked(-200, [3, 40]), "profit": profit}))
    assert (dataset.decided["missing"], column(dataset, "profit").tolist()) == (["temp=-200"], profit)


def test_a_label_has_its_markers_too(table):
    source = table({"x": READINGS, "y": marked(-999, [5])}, target="y", target_role="number")
    np.testing.assert_array_equal(source.read("regression").train[0].labels[:, 0], marked(NAN, [5]))


def test_markers_rest_on_the_training_rows(table):
    dataset = table({"temp": marked(-200, [95, 97])}, test_share=0.2).read("forecast")
    assert (dataset.decided["missing"], dataset.test[0].values[95, 0]) == ([], -200)


def test_a_far_value_that_may_be_either_is_refused_with_both_keys(table):
    with pytest.raises(UserError, match=re.escape("""data.missing='["temp=-50"]'""") + r".*data\.missing='\[\]'"):
        table({"temp": marked(-50, [3, 40])}).read("forecast")


@pytest.mark.parametrize(
    "values", [marked(500, [3]), marked(60, [3, 40]), [0, 0, 1, 2, 50, 0, 50], [3, 999, 800], [-99, *range(0, 990, 10)]]
)
def test_spikes_and_bulk_orders_are_values(table, values):
    assert column(read(table({"x": values})), "x").tolist() == values


@pytest.mark.parametrize(
    "spellings", [["North", "north", "North.", "Ｎｏｒｔｈ"], ["O'Hare", "O’Hare", "O'HARE"], ["7", "7.0"]]
)
def test_an_id_in_several_spellings_is_one_series(table, spellings):
    shops = [spellings[0], *spellings]
    cells = {"shop": shops + ["South"] * len(shops), "x": range(2 * len(shops))}
    source = table(cells, times=[*range(len(shops))] * 2, id="shop")
    assert {one.id: len(one) for one in read(source).train} == {spellings[0]: len(shops), "South": len(shops)}
    assert len(replace(source, spelling="exact").read("forecast").train) == len(spellings) + 1


def test_ids_that_differ_in_spelling_at_one_time_are_refused_and_named(table):
    source = table({"shop": ["aB", "Ab", "AB."] * 2, "x": range(6)}, times=[0, 0, 0, 1, 1, 1], id="shop")
    with pytest.raises(UserError, match=r'"aB", "Ab", "AB\.".*data\.spelling=exact'):
        source.read("forecast")


def test_a_test_file_continues_a_series_whose_id_it_spells_otherwise(table):
    test = table({"shop": ["north"] * 2, "x": [4, 5]}, "test.csv", times=[3, 4]).train
    (series,) = table({"shop": ["North"] * 3, "x": [1, 2, 3]}, id="shop", test=test).read("forecast").test
    assert series.values[:, 0].tolist() == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ("OK|ok|FAULT|OK.|ＯＫ|OK", "OK|OK|FAULT|OK|OK|OK"),
        ("Yes|Yes|No|Y|TRUE|No|n|0", "Yes|Yes|No|Yes|Yes|No|No|No"),
        ("F|N|F", "F|N|F"),
        ("N|S|NO|E|Y", "N|S|NO|E|Y"),
    ],
)
def test_a_class_in_several_spellings_is_one_class_in_later_files_too(table, cells, classes):
    cells, classes = cells.split("|"), classes.split("|")
    source = table({"x": READINGS[: len(cells)], "status": cells}, target="status", target_role="class")
    dataset = source.read("classification")
    assert dataset.train[0].labels[:, 0].tolist() == classes
    later = table({"x": READINGS[: len(cells)], "status": [cell.swapcase() for cell in cells]}, "new.csv").train
    encoding = replace(Classification().fit(dataset), dialect=dataset.dialect)
    assert replace(source, **dataset.decided).read_split(later, encoding)[0].labels[:, 0].tolist() == classes


@pytest.mark.parametrize(("yes", "no"), [("Yes", "No"), ("TRUE", "off")])
def test_a_planned_promotion_is_the_one_of_the_history_however_it_is_spelled(table, yes, no):
    cells = {"promo": [yes, no] * 10 + ["yes", "N", "Y", "no", "1"], "sales": [200, 100] * 10 + [""] * 5}
    dataset = read(table(cells, target="sales", known="promo", test_share=0.2))
    levels = dataset.categories["promo"]
    planned = dataset.test[0].values[-5:, dataset.features.index("promo")]
    assert [levels[int(code) - 1] for code in planned if code] == [yes, no, yes, no, yes]


@pytest.mark.parametrize(
    ("cells", "levels"), [(["EU", "NA", "APAC"], ("APAC", "EU", "NA")), (["dry", "NA", "wet"], ("dry", "wet"))]
)
def test_na_is_a_category_among_codes_and_missing_among_words(table, cells, levels):
    dataset = table({"k": cells, "x": [5, 3, 4]}, categories="k").read("forecast")
    assert (dataset.categories["k"], np.isnan(column(dataset, "k")[1])) == (levels, "NA" not in levels)


@pytest.mark.parametrize("separator", "\t;")
def test_a_wide_table_may_have_flags_and_markers(tmp_path, separator):
    rows = ["geo|2000 |2001 |2002 |2003 ", "XA|4.0 |4.1 e|: |4.3 p", "XB|5.0 b|5.1 |5.2 e|-999 "]
    (tmp_path / "t.tsv").write_text("\n".join(rows).replace("|", separator))
    a, b = read(Table(train=str(tmp_path / "t.tsv"), layout="wide", valid_share=0, test_share=0)).train
    np.testing.assert_array_equal(a.values[:, 0], [4, 4.1, NAN, 4.3])
    assert b.values[:, 0].tolist() == [5, 5.1, 5.2]

"""A row for each series, headers of several rows, and the formats beside CSV."""

import json
import zipfile
from dataclasses import replace
from xml.sax.saxutils import escape

import numpy as np
import pandas as pd
import pytest

from seqexp.data.sources.table import Table
from seqexp.data.sources.table.formats import workbook
from seqexp.errors import UserError
from seqexp.tasks import Classification, NextStep

WHOLE = {"valid_share": 0, "test_share": 0}


@pytest.fixture
def table(tmp_path):
    def table(content, name="t.csv", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.replace("|", "\n").encode())
        return Table(train=str(tmp_path / name), **WHOLE | settings)

    return table


def firsts(sequences):
    return {one.id: [None if value != value else value for value in one.values[:, 0].tolist()] for one in sequences}


def days(sequence):
    return sequence.times.astype("M8[D]").astype(str).tolist()


SERIES = [[1.5, 2, 7, 4], [5, None, 6.5], [9, 8.25]]
WIDE = "id,V1,V2,V3,V4|a,1.5,2,7,4|b,5,,6.5,|c,9,8.25,,|"


@pytest.mark.parametrize(
    ("text", "ids"),
    [
        (WIDE, "abc"),
        (WIDE.replace(",", ";").replace(".", ","), "abc"),
        (WIDE.replace(",", "\t"), "abc"),
        (WIDE.replace(",", ", "), "abc"),
        (WIDE.replace("|", ",,|").encode("utf-16").replace(b"|", b"\n"), "abc"),
        ("Sales, by shop|Exported,2024-01-31||" + WIDE + "|Total,15.5,10.25,13.5,4|End of report|", "abc"),
        ("a,1.5,2,7,4|b,5,,6.5|c,9,8.25", "abc"),
        ("Sales of the year|a 1.5 2 7 4|b  5 NaN 6.5|c 9 8.25|", "abc"),
        ("1.5,2,7,4|5,NaN,6.5,NaN||9,8.25,NA,NA", "012"),
        ("0,1,2,3|1.5,2,7,4|5,,6.5,|9,8.25,,", "012"),
        (",0,1,2,3|0,1.5,2,7,4|1,5,,6.5,|2,9,8.25,,", "012"),
        ("shop,1,2,3,4|a,1.5,2,7,4|b,5,,6.5,|c,9,8.25,,", "abc"),
        ("shop,town,d_1,d_2,d_3,d_4,note|a,x,1.5,2,7,4,|b,x,5,,6.5,,new|c,y,9,8.25,,,", "abc"),
        ("shop,t0,t1,t2,t3|7,1.5,2,7,4|8,5,,6.5,|9,9,8.25,,", "789"),
        ("shop,Jan,Feb,Mar,Apr|a,1.5,2,7,4|b,5,,6.5,|c,9,8.25,,|d,,,,", "abc"),
    ],
)
def test_a_row_for_each_series_is_read_however_it_was_saved(table, text, ids):
    dataset = table(text, layout="wide").read("auto")
    assert (dataset.features, dataset.warnings) == (("value",), [])
    assert firsts(dataset.train) == dict(zip(ids, SERIES, strict=True))


def test_a_first_series_that_counts_up_is_no_header(table):
    assert firsts(table("S1,1,2,3|S2,5,4,9", layout="wide").read("auto").train) == {"S1": [1, 2, 3], "S2": [5, 4, 9]}


def test_dates_in_the_header_are_the_times_and_a_series_begins_at_its_first_value(table):
    a, b = table("shop,2024-01-15,2024-01-14,2024-01-13|a,3,2,1|b,5,4,", layout="wide").read("auto").train
    assert (firsts([a, b]), days(b)) == ({"a": [1, 2, 3], "b": [4, 5]}, ["2024-01-14", "2024-01-15"])


@pytest.mark.parametrize("header", ["45299,45300,45301", "45292,45323,45352", "202311,202312,202401"])
def test_dates_that_are_written_as_numbers_are_a_header_and_no_series(table, header):
    dataset = table(f"shop,{header}|ann,3,2,7|bo,5,4,9", layout="wide").read("auto")
    assert firsts(dataset.train) == {"ann": [3, 2, 7], "bo": [5, 4, 9]}


@pytest.mark.parametrize(("header", "values"), [("d_1,d_10,d_2", [3, 7, 2]), ("t-3,t-2,t-1", [3, 2, 7])])
def test_steps_that_were_sorted_as_text_are_put_in_order(table, header, values):
    assert firsts(table(f"shop,{header}|a,3,2,7|b,5,4,9", layout="wide").read("auto").train)["a"] == values


def test_steps_against_the_order_of_their_numbers_are_refused_until_that_is_confirmed(table):
    source = table("shop,V3,V2,V1|a,3,2,7|b,5,4,9", layout="wide")
    with pytest.raises(UserError, match=r"data\.time=none"):
        source.read("auto")
    assert firsts(replace(source, time="none").read("auto").train)["a"] == [3, 2, 7]


def test_a_series_label_is_named_by_its_place_and_later_files_are_read_alike(table):
    source = table("1\t0.5\t0.25\t3.5|2\t1.5\t2.5\tNaN", layout="wide", target=0)
    dataset = replace(source, target_role="class").read("classification")
    assert [(one.labels.tolist(), len(one)) for one in dataset.train] == [([[1]], 3), ([[2]], 2)]
    (one,) = source.read_split(table("2\t1.5\t2.5\t3.5\t4.5", "new.tsv").train, Classification().fit(dataset))
    assert (one.labels.tolist(), one.values.ravel().tolist()) == ([[2]], [1.5, 2.5, 3.5, 4.5])


def test_a_wide_test_file_and_input_may_have_other_lengths_and_no_label(table):
    test = table("id,y,V1|a,up,3|b,down,4", "test.csv").train
    source = table("id,y,V1,V2|a,up,1,2|b,down,3,4", layout="wide", id="id", target="y", test=test)
    dataset = replace(source, target_role="class").read("classification")
    assert firsts(dataset.test) == {"a": [3], "b": [4]}
    frame = pd.DataFrame({"id": ["q"], "V1": [7], "V2": [8.5], "V3": [np.nan]})
    (one,) = source.read_input(frame, Classification().fit(dataset))
    assert (firsts([one]), one.labels) == ({"q": [7, 8.5]}, None)


@pytest.mark.parametrize(
    ("text", "settings", "message"),
    [
        (WIDE.replace("6.5", "ERR").replace("7", "x7"), {}, r'(?s)line 2.*"x7".*line 3.*"ERR".*\["x7","ERR"\]'),
        (WIDE.replace("b,", "a,"), {"id": "id"}, "line 3.*data.id"),
        (WIDE, {"time": "V1"}, "data.time"),
        ("id,t,value|a,1,2|a,2,3", {}, "data.layout=wide"),
    ],
)
def test_a_wide_files_faults_are_named(table, text, settings, message):
    with pytest.raises(UserError, match=message):
        table(text, layout="wide", **settings).read("auto")


def test_what_may_be_an_unnamed_label_among_the_steps_is_refused(table):
    source = table("1,0.5,0.25,3.5|2,1.5,2.5,0.5|" * 3, layout="wide")
    with pytest.raises(UserError, match=r"data\.target.*data\.id=none"):
        source.read("auto")
    assert firsts(replace(source, id="none").read("auto").train)["0"] == [1, 0.5, 0.25, 3.5]


def test_series_in_rows_are_read_so_or_refused_and_many_sensors_are_not(table):
    rng = np.random.default_rng(0)
    walks = pd.DataFrame(rng.normal(size=(60, 30)).cumsum(axis=1)).add_prefix("V")
    ragged = pd.DataFrame([pd.Series(rng.normal(size=20 + row % 2)) for row in range(60)]).add_prefix("V")
    dated = pd.DataFrame(rng.normal(size=(60, 12)), columns=[f"2020-{month:02}" for month in range(1, 13)])
    assert len(table(dated.rename_axis("shop").rename("s{}".format).to_csv()).read("auto").train) == 60
    assert len(table(ragged.to_csv(index=False)).read("auto").train) == 60
    with pytest.raises(UserError, match=r"data.layout=wide"):
        table(walks.to_csv(index=False)).read("auto")
    assert len(table(walks.to_csv(index=False), layout="long").read("auto").features) == 30
    sensors = pd.DataFrame(rng.normal(size=(60, 30)).cumsum(axis=0)).add_prefix("s")
    assert len(table(sensors.to_csv(index=False)).read("auto").features) == 30


def test_the_m4_competitions_file_has_414_series(shared_data):
    path = shared_data / "forecast/M4-Hourly-train.csv"
    read = firsts(Table(train=str(path), layout="wide", **WHOLE).read("auto").train)
    assert read == {name: row.dropna().tolist() for name, row in pd.read_csv(path, index_col=0).iterrows()}
    assert len(read) == 414


def prices(tickers):
    columns = pd.MultiIndex.from_product([["Close", "High"], tickers], names=["Price", "Ticker"])
    dates = pd.date_range("2024-01-13", periods=4, name="Date")
    return pd.DataFrame(np.arange(4 * len(columns)).reshape(4, -1) + 0.5, dates, columns)


@pytest.mark.parametrize("settings", [{"time": "Date"}, {"time": "date", "target": "close"}, {"time": 0}])
@pytest.mark.parametrize("tickers", [["A"], ["A", "B"], ["A", "B", "C", "D"]])
def test_a_header_of_three_rows_names_the_index_and_tells_repeated_names_apart(table, tickers, settings):
    frame = prices(tickers)
    names = tuple(f"{price} {ticker}" if tickers[1:] else price for price, ticker in frame.columns)
    dataset = table(frame.to_csv(), **settings).read("auto")
    assert (dataset.features, days(dataset.train[0])[0]) == (names, "2024-01-13")
    np.testing.assert_array_equal(dataset.train[0].values, frame)
    assert Table(time="Date", **WHOLE).read("auto", train=frame).features == names


@pytest.mark.parametrize("ends", [[""] * 7, ["Note", "", "", "ok", "ok", "ok", "ok"], ["Note"] + ["ok"] * 6])
def test_a_header_of_three_rows_may_have_a_further_column(table, ends):
    lines = [f"{line},{end}" for line, end in zip(prices(["A"]).to_csv().splitlines(), ends, strict=True)]
    dataset = table("|".join(lines), time="Date").read("auto")
    assert (dataset.features, days(dataset.train[0])[0]) == (("Close", "High"), "2024-01-13")


def test_a_run_that_knows_a_column_by_one_row_of_its_header_still_finds_it(table):
    source = table(prices(["A", "B"]).to_csv(), time="Price")
    encoding = replace(NextStep().fit(source.read("auto")), features=("Close", "Close.2", "High", "f4"))
    encoding = replace(encoding, targets=("Close",))
    np.testing.assert_array_equal(source.read_input(source.train, encoding)[0].values, prices(["A", "B"]))


def test_merged_cells_above_repeated_names_are_part_of_them(table):
    dataset = table(",North,,South,|day,temp,flow,temp,flow|1,1.5,2,3,4|2,5.5,6,7,8", time="day").read("auto")
    assert dataset.features == ("North temp", "North flow", "South temp", "South flow")


@pytest.mark.parametrize("separator", ";, \t")
@pytest.mark.parametrize("quote", ['"', ""])
def test_a_header_that_is_one_cell_short_stands_above_row_names(table, separator, quote):
    text = '"day";"kw"|"501";2023-01-13;1.0|"502";2023-01-14;1.125|"503";2023-01-15;1.25'
    dataset = table(text.replace(";", separator).replace('"', quote), time="day").read("auto")
    assert (dataset.features, firsts(dataset.train)) == (("kw",), {"t": [1, 1.125, 1.25]})


@pytest.mark.parametrize("name", ["Max", "Total", "min"])
def test_a_last_row_whose_id_came_before_is_no_total(table, name):
    rows = f"who,x|Anna,1|{name},2|Anna,3|{name},4|"
    for text in (rows, rows + "Sum,10|"):
        assert firsts(table(text, id="who").read("auto").train) == {"Anna": [1, 3], name: [2, 4]}


FRAME = pd.DataFrame({"site": ["007", "a b", "007", "a b"], "day": ["2024-01-13"] * 2 + ["2024-01-14"] * 2})
FRAME["x"] = [1.234, 0.1 + 0.2, np.nan, 1200]


def assert_frame(dataset):
    assert firsts(dataset.train) == {"007": [1.234, None], "a b": [0.1 + 0.2, 1200]}
    assert (dataset.features, days(dataset.train[1])) == (("x",), ["2024-01-13", "2024-01-14"])


def test_partitioned_parquet_is_one_table_with_its_folders_as_columns(tmp_path):
    FRAME.to_parquet(tmp_path, partition_cols=["site", "day"])
    (tmp_path / "_SUCCESS").touch()
    assert_frame(Table(train=str(tmp_path), id="site", time="day", **WHOLE).read("auto"))


@pytest.mark.parametrize(("unit", "second"), [("M", "2020-02-01"), ("Q", "2020-04-01"), ("Y", "2021-01-01")])
def test_pandas_periods_are_their_first_days(table, unit, second):
    frame = pd.DataFrame({"t": pd.period_range("2020-01", periods=2, freq=unit), "x": [1, 2]})
    for one in (frame, frame.set_index("t")):
        source = table(one.to_parquet(), time="t")
        assert days(source.read("auto").train[0]) == days(source.read("auto", train=one).train[0])
        assert days(source.read("auto").train[0]) == ["2020-01-01", second]


@pytest.mark.parametrize(("name", "codec"), [("t.jsonl", "utf-8"), ("t.json", "utf-8-sig"), ("t.ndjson", "utf-16")])
def test_json_lines_are_rows(table, name, codec):
    lines = [json.dumps(row).replace("NaN", '"NA"') for row in FRAME.to_dict("records")]
    assert_frame(table("\r\n\r\n".join(lines).encode(codec), name, id="site", time="day").read("auto"))


def test_json_lines_may_nest_and_a_fault_has_its_line(table):
    assert table('{"a": {"b": 1}, "c": 2}|{"a": {"b": 3}}').read("auto").features == ("c", "a.b")
    with pytest.raises(UserError, match=r"line 3:"):
        table('{"a": 1}||{"a": 2', "t.jsonl").read("auto")


def book(path, shared="", **sheets):
    """The least that is a workbook. A row is a list of cells, or its XML; a Timestamp is a date."""

    def cell(value, place):
        if isinstance(value, pd.Timestamp):
            return f'<c r="{place}" s="1"><v>{(value - pd.Timestamp("1899-12-30")).days}</v></c>'
        if isinstance(value, str):
            return f'<c r="{place}" t="inlineStr"><is><t>{escape(value)}</t></is></c>'
        return f'<c r="{place}"><v>{value!r}</v></c>' if value == value else ""

    def row(cells, at):
        cells = cells if isinstance(cells, str) else "".join(cell(v, f"{chr(66 + n)}{at}") for n, v in enumerate(cells))
        return f'<row r="{at}">{cells}</row>'

    schema = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
    link = f'<Relationship Id="{{}}" Type="{schema}/{{}}" Target="{{}}"/>'
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        entries = "".join(f'<sheet name="{name}" r:id="{name}"/>' for name in sheets)
        archive.writestr("xl/workbook.xml", f'<workbook xmlns:r="{schema}"><sheets>{entries}</sheets></workbook>')
        links = "".join(link.format(name, "worksheet", f"worksheets/{name}.xml") for name in sheets)
        archive.writestr("xl/_rels/workbook.xml.rels", f"<Relationships>{links}</Relationships>")
        root = link.format("book", "officeDocument", "xl/workbook.xml")
        archive.writestr("_rels/.rels", f"<Relationships>{root}</Relationships>")
        archive.writestr("xl/styles.xml", '<styleSheet><cellXfs><xf/><xf numFmtId="14"/></cellXfs></styleSheet>')
        archive.writestr("xl/sharedStrings.xml", f"<sst><si><t>{shared}</t></si></sst>")
        for name, rows in sheets.items():
            data = "".join(row(cells, at) for at, cells in enumerate(rows, 1))
            archive.writestr(f"xl/worksheets/{name}.xml", f"<worksheet><sheetData>{data}</sheetData></worksheet>")
    return Table(train=str(path), **WHOLE)


def test_a_workbook_is_read_as_its_csv_would_be_and_its_sheet_can_be_chosen(tmp_path):
    rows = [[], ["Report, January"], [], list(FRAME), *FRAME.astype({"day": "M8[s]"}).to_numpy().tolist(), ["Total"]]
    source = book(tmp_path / "t.xlsx", Empty=[], Notes=[["Read me"], ["first"]], Data=rows)
    for settings in ({}, {"sheet": "data"}, {"sheet": 2, "decimal": ",", "header": 4}):
        assert_frame(replace(source, id="site", time="day", **settings).read("auto"))
    with pytest.raises(UserError, match=r'data\.sheet.*"x"'):
        replace(source, sheet="x").read("auto")
    wide = book(tmp_path / "w.xlsx", Data=[["shop", 2020, 2021, 2022], ["a", 5, 3, 4], ["b", 1, 2]])
    assert firsts(replace(wide, layout="wide").read("auto").train) == {"a": [5, 3, 4], "b": [1, 2]}


def test_a_formula_is_its_stored_value_and_is_never_run(tmp_path):
    rows = [["x"], '<c r="B2"><f>1+1</f><v>7</v></c>', '<c r="B3"><f>2+2</f></c>', [9]]
    assert firsts(book(tmp_path / "t.xlsx", Data=rows).read("auto").train) == {"t": [7, None, 9]}


@pytest.mark.parametrize(
    ("shared", "rows"),
    [
        ("", [["x"], [1], " " * 2_000_000]),
        ("", [["x"], [1], '<c r="XFD1000"><v>1</v></c>']),
        ("x" * 30_000, [f'<c r="A{at}" t="s"><v>0</v></c>' for at in range(1, 100)]),
    ],
    ids=["unpacked", "a far cell", "a repeated text"],
)
def test_a_workbook_that_expands_beyond_the_limit_is_refused(tmp_path, monkeypatch, shared, rows):
    monkeypatch.setattr(workbook, "LIMIT", 1_000_000)
    with pytest.raises(UserError, match=" 1 MB"):
        book(tmp_path / "t.xlsx", shared, Data=rows).read("auto")


def test_a_damaged_workbook_is_refused(table):
    with pytest.raises(UserError, match=r"\.xlsx"):
        table(b"PK\x03\x04 cut short", "t.xlsx").read("auto")

"""However a table was saved, it gives the clean table's sequences, or an error that names the cause."""

import gzip
import re
import unicodedata
from datetime import datetime, timedelta

import numpy as np
import pandas as pd
import pytest

from seqexp.data.sources.table import Table
from seqexp.errors import UserError

NAMES = ["machine", "ts", "temp", "flow"]
TIMES = [datetime(2024, 1, 30) + timedelta(hours=13 * step) for step in range(6)]
VALUES = {
    "B2": [[20.5, 1013.25], [-1.25, 998.0], [21.0, 12000.5], [0.125, 7.5], [19.75, 8.0], [18.5, 1100.75]],
    "Pompe é": [[1.5, 2.0], [3.25, 4.5], [-5.0, 6.5], [7.5, 8.25], [9.5, 10.0], [11.5, 1200.5]],
}


def table(sep=",", number=str, time=str, names=NAMES, cell=str):
    rows = [[name, time(at), *map(number, row)] for name in VALUES for at, row in zip(TIMES, VALUES[name], strict=True)]
    return "".join(sep.join(map(cell, row)) + "\n" for row in [names, *rows])


def comma(value, thousands=""):
    return f"{value:,}".translate({ord(","): thousands, ord("."): ","})


def insert(text, line, new):
    lines = text.splitlines(keepends=True)
    return "".join([*lines[:line], new, *lines[line:]])


def dated(pattern):
    return table(";", time=lambda at: at.strftime(pattern))


CLEAN = table()
SAME = {
    "clean": CLEAN,
    "semicolons and decimal commas": table(";", comma),
    "tabs": table("\t"),
    "tabs and decimal commas": table("\t", comma),
    "bars": table("|"),
    "runs of spaces": table("   ", time=datetime.isoformat, cell=lambda text: f'"{text}"' if " " in text else text),
    "space after the comma": table(", "),
    "all quoted": table(cell='"{}"'.format),
    "quoted after a space": table(", ", cell='"{}"'.format),
    "quoted decimal commas": table(number=comma, cell='"{}"'.format),
    "thousands commas": table(number='"{:,}"'.format),
    "thousands points": table(";", lambda value: comma(value, ".")),
    "thousands spaces": table(";", lambda value: comma(value, "\u202f")),
    "exponents": table(number="{:.8E}".format),
    "typographic minus": table(number=lambda value: str(value).replace("-", "−")),
    "negatives in brackets": table(number=lambda value: f"({-value})" if value < 0 else str(value)),
    "title": "Plant 7, January report\n\n" + CLEAN,
    "padded title": "Report,,,\n,,,\n" + CLEAN,
    "export details": "# Exported: 2024-03-01\nInterval,60\nmachine,all,,\n" + CLEAN,
    "sep line": "sep=;\n" + table(";"),
    "group names": "Details,,Values,\n" + CLEAN,
    "units": insert(CLEAN, 1, ",UTC,°C,m3/h\n"),
    "commented header": "# " + CLEAN,
    "text below": CLEAN + "\nExported by Logger 2.1, all rights reserved\n",
    "padded text below": CLEAN + "End of report,,,\n",
    "total": CLEAN + "Total,,107.9,16360.25\n",
    "empty rows and columns at the end": CLEAN.replace("\n", ",,\n") + ",,,,,\n" * 100 + "\n\n",
    "separator after the rows only": CLEAN.replace("\n", ",\n").replace(",\n", "\n", 1),
    "separator after the header only": CLEAN.replace("\n", ",\n", 1),
    "empty rows between": insert(insert(insert(CLEAN, 3, "\n"), 5, "   \n"), 7, ",,,\n"),
    "comment between": insert(CLEAN, 4, "# restarted\n"),
    "repeated header": insert(CLEAN, 7, "machine,ts,temp,flow\n"),
    "header in capitals": table(names=[f" {name.upper()} " for name in NAMES]),
    "remarks that are sometimes absent": CLEAN.replace("flow", "flow,note").replace("998.0", '998.0,"a,\nb"'),
    "one accent decomposed": CLEAN.replace("é", unicodedata.normalize("NFD", "é"), 1),
    "one id with other spaces": CLEAN.replace("Pompe é", " Pompe\xa0é ", 1),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "crcrlf": CLEAN.replace("\n", "\r\r\n"),
    "no last newline": CLEAN.rstrip(),
    "gzip": gzip.compress(CLEAN.encode()),
    "offset from UTC": table(time=lambda at: f"{at + timedelta(hours=5.5):%Y-%m-%dT%H:%M}+05:30"),
    **{codec: CLEAN.encode(codec) for codec in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32", "cp1252")},
    **{
        pattern: dated(pattern)
        for pattern in (
            *("%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%y %H.%M.%S", "%Y/%m/%d %H:%M", "%d %b %Y %H:%M"),
            *("%B %d, %Y %H:%M", "%Y%m%d%H%M", "%Y%m%dT%H%M%SZ", "%a, %d %b %Y %H:%M:%S GMT", "%d-%b-%y %H:%M"),
            *("%Y-%m-%d %H:%M:%S,000", "%Y-%m-%dT%H:%M:%S.000000000Z", "%Y年%m月%d日 %H:%M"),
        )
    },
}


@pytest.fixture
def read(tmp_path):
    def read(content, name="logs.csv", task="auto", **settings):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Table(train=str(tmp_path / name), valid_share=0, test_share=0, **settings).read(task)

    return read


def assert_clean(dataset):
    assert [name.lower() for name in dataset.features] == ["temp", "flow"]
    assert {sequence.id: sequence.values.tolist() for sequence in dataset.train} == VALUES
    assert all(sequence.times.tolist() == TIMES for sequence in dataset.train)


@pytest.mark.parametrize("spelling", SAME)
def test_every_spelling_gives_the_clean_sequences(read, spelling):
    dataset = read(SAME[spelling], id="machine", time="ts")
    assert_clean(dataset)
    assert not dataset.warnings


@pytest.mark.parametrize("spelling", SAME)
def test_the_header_is_found_without_any_setting(read, spelling):
    dataset = read(SAME[spelling], features=[2, 3])
    values = np.concatenate([one.values for one in dataset.train])
    assert [name.lower() for name in dataset.features] == ["temp", "flow"]
    assert values[~np.isnan(values[:, 0])].tolist() == VALUES["B2"] + VALUES["Pompe é"]


def test_what_was_skipped_is_reported(read):
    text = "January\n" + CLEAN.replace("\n", ",on\n").replace("flow,on", "flow,state") + "End of report\n"
    notes = "\n".join(read(text, id="machine", time="ts").notes)
    assert 'line 1, "January"' in notes
    assert 'line 15, "End of report"' in notes
    assert re.search('Left out.*text.*"state"', notes)


@pytest.mark.parametrize(
    ("text", "features", "values"),
    [
        ("1 2  3.5  \n4\t5 6.5  \n", ("f0", "f1", "f2"), [[1, 2, 3.5], [4, 5, 6.5]]),
        (
            "Engine log of the test stand\n1 2.5 3\n4 5.5 6\n\nEnd of file\n",
            ("f0", "f1", "f2"),
            [[1, 2.5, 3], [4, 5.5, 6]],
        ),
        ("Engine log\ntemp flow\n1 2\n3 4\n", ("temp", "flow"), [[1, 2], [3, 4]]),
        ("# a b\n1.5 2\n3 4\n", ("a", "b"), [[1.5, 2], [3, 4]]),
        ("1,5 2,5\n3,5 4,5\n", ("f0", "f1"), [[1.5, 2.5], [3.5, 4.5]]),
        ("1,5;2,5\n3,5;4,5\n", ("f0", "f1"), [[1.5, 2.5], [3.5, 4.5]]),
        ("Air temp\n1.5\n\n2.5\n", ("Air temp",), [[1.5], [np.nan], [2.5]]),
        ("temp\n1,5\n2\n2,5\n", ("temp",), [[1.5], [2], [2.5]]),
        ("a,b\n1,5\n2,5\n", ("a", "b"), [[1, 5], [2, 5]]),
        ("a,b\n,\n1,5\n,\n2,5\n", ("a", "b"), [[np.nan] * 2, [1, 5], [np.nan] * 2, [2, 5]]),
        ("NA,1.5,\n2,3.5,4\n5,6.5,7\n", ("f0", "f1", "f2"), [[np.nan, 1.5, np.nan], [2, 3.5, 4], [5, 6.5, 7]]),
        (",a\n0,1.5\n1,2.5\n", ("a",), [[1.5], [2.5]]),
        ("0,1\n0.5,1.5\n2.5,3.5\n", ("0", "1"), [[0.5, 1.5], [2.5, 3.5]]),
        ("x,1,2\n7,1,5\n8,2,6\n", ("x", "1", "2"), [[7, 1, 5], [8, 2, 6]]),
        ("a,a\n1,True\n2,FALSE\n", ("a", "a.1"), [[1, 1], [2, 0]]),
        ("a;b\n1.200;0,5\n950;1,5\n", ("a", "b"), [[1200, 0.5], [950, 1.5]]),
        ("a,b\n1.200,3\n950,4\n", ("a", "b"), [[1.2, 3], [950, 4]]),
    ],
)
def test_small_tables_lose_no_row_and_gain_none(read, text, features, values):
    dataset = read(text)
    assert dataset.features == features
    np.testing.assert_array_equal(dataset.train[0].values, values)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("21.0", "?1.5"), r'line 4, column "temp": "\?1.5" .*\n.*missing=\'\["\?1.5"\]\''),
        ("Title\n\n" + insert(CLEAN, 2, "\n").replace("21.0", "?1.5"), 'line 7, column "temp"'),
        (CLEAN.replace("B2", '"B\n2"', 1).replace("21.0", "?1.5"), 'line 5, column "temp"'),
        (CLEAN.replace("20.5", "?1.5"), 'line 2, column "temp"'),
        (CLEAN.replace("1200.5", "ERR"), 'line 13, column "flow"'),
        ("m,x\na,1\nb,2\na,3\nb,ERR\n", 'line 5, column "x"'),
        ("?1.5,2\n3,4\n5,6\n", 'line 1, column "f0"'),
        ("a\n?1.5\n2\n3\n", 'line 2, column "a"'),
        ("a\n1\n2\n?1.5\n", 'line 4, column "a"'),
        ("a,b\n1,1.5\n2,2.5\n" + "3,ERR\n" * 80, 'line 4, column "b"'),
        (CLEAN.replace("21.0", "#DIV/0!"), "line 4.*#DIV/0!"),
        (CLEAN.replace("21.0", "inf"), 'line 4.*"inf"'),
        (table(";").replace("21.0", "21,5"), "line 4.*data.decimal"),
        (CLEAN.replace("21.0", "21,5"), "line 4.* 5 .*data.separator"),
        (CLEAN.replace("21.0,", ""), "line 4.* 3 .*data.separator"),
        ("a,b,c\n" + "1,5,2,5,3,5\n" * 3, "line 2.* 6 .*data.separator"),
        ("ts a b\n" + "2024-01-01 10:00 1 2\n" * 3, "line 2.* 4 .*data.separator"),
        (CLEAN.replace("21.0", '"21.0'), "line 4:"),
        ("a;b\n1,200;1\n950;2\n", "line 2.*data.decimal"),
        ("1,5\n2,5\n", "data.separator.*data.decimal"),
        ("machine,ts,temp\n", "logs.csv"),
        ("\n \n", "logs.csv"),
        ('[{"a": 1, "b": 2}]', "JSON"),
        (bytes(range(256)) * 9, "line 2.*data.encoding"),
        (b"PK\x03\x04 a workbook", "logs.csv.*data="),
        (b"PAR1\x15\x04 cut short", "logs.csv.*Parquet"),
        (gzip.compress(CLEAN.encode())[:-20], "logs.csv.*gzip"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "bytes",
)
def test_what_cannot_be_read_for_certain_is_refused_with_its_place(read, content, message):
    with pytest.raises(UserError, match=message):
        read(content)


def test_another_code_page_is_read_once_it_is_named_and_until_then_a_note_names_the_one_used(read):
    saved = CLEAN.replace("Pompe é", "Насос").encode("cp1251")
    assert "1252" in read(saved, id="machine").notes[0]
    assert "Насос" in [series.id for series in read(saved, id="machine", encoding="cp1251").train]


def test_settings_overrule_detection(read):
    assert read("a;b\n1,200;1\n950;2\n", decimal=".").train[0].values[:, 0].tolist() == [1200, 950]
    assert read("1,5\n2,5\n", decimal=",").train[0].values.tolist() == [[1.5], [2.5]]
    assert read("1,5\n2,5\n", separator="comma").train[0].values.tolist() == [[1, 5], [2, 5]]
    assert read("10:20\n1:2\n3:4\n", separator=":", header=1).features == ("10", "20")
    assert len(read("0,1\n0.5,1.5\n2.5,3.5\n", header=0).train[0]) == 3
    assert read("Насос,b\n1,2\n3,4\n".encode("cp1251"), encoding="cp1251").features == ("Насос", "b")


def test_a_last_line_that_was_cut_short_is_skipped_with_a_warning(read):
    dataset = read(CLEAN + "B2,2024-02-05 10:00:00,2", id="machine", time="ts")
    assert_clean(dataset)
    assert "cut short" in dataset.warnings[0]


def test_parquet_and_dataframes_give_the_same_sequences(read, tmp_path):
    (tmp_path / "clean.csv").write_text(CLEAN, "utf-8")
    frame = pd.read_csv(tmp_path / "clean.csv", parse_dates=["ts"]).sample(frac=1, random_state=0)
    zoned = frame.assign(ts=frame.ts.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"), tags=[[1]] * len(frame))
    source = Table(id="machine", time="ts", valid_share=0, test_share=0)
    for one in (frame.reset_index(drop=True), zoned.astype({"machine": "category"}).set_index(["machine", "ts"])):
        assert_clean(read(one.to_parquet(), "logs.parquet", id="machine", time="ts"))
        assert_clean(source.read("auto", train=one))
    assert_clean(read(frame.to_parquet(), "shuffled.parquet", id="machine", time="ts"))
    with pytest.raises(UserError, match=r'row 2, column "temp": "\?1.5"'):
        Table().read("auto", train=pd.DataFrame({"temp": [1.0, "?1.5", *range(20)]}))


@pytest.mark.parametrize("kind", ["gzip", "parquet rows", "parquet text"])
def test_a_compressed_file_that_would_not_fit_is_refused(read, monkeypatch, kind):
    monkeypatch.setattr("seqexp.data.limits.MEMORY_FRACTION", 1e-6)
    if kind == "gzip":
        content = gzip.compress(b"1,2\n" * 250_000) * 100
    elif kind == "parquet rows":
        content = pd.DataFrame({"a": np.zeros(3_000_000, np.int8)}).to_parquet()
    else:
        content = pd.DataFrame({"a": pd.Categorical(["x" * 10_000] * 3_000)}).to_parquet()
    assert len(content) < 500_000
    with pytest.raises(UserError, match="GB"):
        read(content)

"""The time, the id, the layout and the categories, as they are decided from a file."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from seqexp.data.dataset import checksum
from seqexp.data.sources.table import Table
from seqexp.errors import UserError
from seqexp.examples.sensors import sensor_log
from seqexp.tasks import NextStep

DAYS = pd.date_range("2023-01-02", periods=60)
LEVEL = np.random.default_rng(0).normal(10, 3, 600).round(1)
MONTHS = pd.date_range("2020-01", periods=12, freq="MS")


@pytest.fixture
def read(tmp_path):
    """All of a table's steps. Its stored decisions must read it in the same way."""

    def read(frame, sep=",", **keys):
        text = frame if isinstance(frame, str) else frame.to_csv(index=False, sep=sep)
        (tmp_path / "t.csv").write_text(text)
        source = Table(train=str(tmp_path / "t.csv"), **{"valid_share": 0, "test_share": 0} | keys)
        dataset = source.read("auto")
        again = replace(source, **dataset.decided).read("auto")
        assert (again.features, checksum(again.train)) == (dataset.features, checksum(dataset.train))
        assert "auto" not in dataset.decided.values() and dataset.warnings == []
        return dataset

    return read


def series(dataset, column=0):
    return {one.id: one.values[:, column].tolist() for one in dataset.train}


def panel(**levels):
    frame = pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)
    return frame.assign(y=LEVEL[: len(frame)])


@pytest.mark.parametrize(
    ("times", "sep"),
    [
        ({"date": DAYS}, ","),
        ({"Stichtag": pd.date_range("2015-01", periods=60, freq="ME").strftime("%d.%m.%Y")}, ";"),
        ({"when": DAYS.strftime("%b %d, %Y")}, "\t"),
        ({"date_key": DAYS.strftime("%Y%m%d")}, ","),
        ({"year": range(1960, 2020)}, ","),
        ({"step": range(60)}, ","),
        ({"timestamp": 1_700_000_000 + 60 * np.arange(60)}, "|"),
        ({"year": DAYS.year, "month": DAYS.month, "day": DAYS.day}, ","),
        ({"date": DAYS[:3].repeat(24)[:60], "hr": np.arange(60) % 24}, ","),
    ],
)
def test_a_file_that_is_saved_newest_first_is_read_forwards(read, times, sep):
    dataset = read(pd.DataFrame(times).assign(y=LEVEL[:60])[::-1], sep, target="y")
    assert (dataset.features, series(dataset)) == (("y",), {"t": LEVEL[:60].tolist()})
    assert np.ravel(dataset.decided["time"]).tolist() == list(times)


def test_none_keeps_the_files_order_and_null_is_auto(read):
    frame = pd.DataFrame({"date": DAYS, "y": LEVEL[:60]})[::-1]
    assert series(read(frame, time="none")) == {"t": LEVEL[59::-1].tolist()}
    assert series(read(frame, time=None)) == {"t": LEVEL[:60].tolist()}


@pytest.mark.parametrize("numbers", [LEVEL[:60], np.arange(60) % 7])
@pytest.mark.parametrize("name", ["time", "day"])
def test_durations_and_weekdays_are_no_time(read, name, numbers):
    dataset = read(pd.DataFrame({"y": LEVEL[60:120], name: numbers}))
    assert (dataset.features, series(dataset)) == (("y", name), {"t": LEVEL[60:120].tolist()})


def test_of_several_dates_the_finest_is_the_time_and_unrelated_ones_are_refused(read):
    frame = pd.DataFrame({"month": DAYS.strftime("%Y-%m"), "exported": "2024-05-01", "sold": DAYS, "y": LEVEL[:60]})
    assert read(frame).decided["time"] == "sold"
    with pytest.raises(UserError, match=r"data\.time=sold or data\.time=paid"):
        read(frame.assign(sold=DAYS[:30].repeat(2), paid=np.tile(DAYS[30:], 2)), target_role="number", target="y")


@pytest.mark.parametrize(
    ("name", "ids", "sep"),
    [("line", ["press", "oven"], ","), ("Filiale", ["Ost", "Süd", "NA"], ";"), ("store", [7, 8], ",")],
)
@pytest.mark.parametrize("in_blocks", [False, True])
def test_rows_that_share_a_time_are_parted_by_the_column_that_tells_them_apart(read, name, ids, sep, in_blocks):
    frame = panel(**{"at": DAYS, name: ids})
    dataset = read(frame.sort_values([name, "at"]) if in_blocks else frame, sep, target="y")
    assert (dataset.decided["id"], dataset.features) == (name, ("y",))
    assert series(dataset) == {str(one): rows.y.tolist() for one, rows in frame.groupby(name)}


def test_a_column_that_is_called_auto_is_named_in_a_list(read):
    assert read(panel(tag=DAYS, auto=["rot", "blau"])).decided["id"] == ["auto"]


def test_the_id_is_the_fewest_columns_that_part_the_rows(read):
    frame = panel(date=DAYS, outlet=["a", "b"], good=["x", "y", "z"])
    frame.insert(0, "sky", np.random.default_rng(0).choice(list("pqrstuvw"), len(frame)))
    frame["chain"] = frame.outlet.map({"a": "big", "b": "small"})
    dataset = read(frame, target="y")
    assert (dataset.decided["id"], dataset.decided["categories"]) == (["outlet", "good"], "sky")
    assert series(dataset, 1)["b/x"] == frame.query("outlet == 'b' and good == 'x'").y.tolist()


def test_series_whose_clocks_jitter_are_found_whatever_their_column_is_called(read):
    log = sensor_log(machines=2, days=10).rename(columns={"machine": "Pumpe"})
    decided = read(log, target="temperature").decided
    assert (decided["time"], decided["id"], decided["interval"]) == ("ts", "Pumpe", "1h")


def test_words_that_take_turns_in_one_steady_series_are_categories(read):
    frame = pd.DataFrame({"date": DAYS, "weekday": DAYS.day_name(), "crew": ["a", "b"] * 30, "y": LEVEL[:60]})
    dataset = read(frame[DAYS.weekday < 5], target="y")
    assert (dataset.decided["id"], dataset.decided["categories"]) == ("none", ["weekday", "crew"])


@pytest.mark.parametrize(
    "columns",
    [
        {"date": DAYS, "product": np.tile(np.repeat(["nuts", "bolts"], 15), 2)},
        {"date": DAYS, "unit": np.arange(60) // 3},
        {"Month": DAYS.month, "Day": DAYS.day},
        {"year": np.arange(60) // 4 + 2000, "season": ["winter", "spring", "summer", "autumn"] * 15},
    ],
)
def test_one_series_is_not_cut_by_a_state_or_a_part_of_its_date(read, columns):
    assert series(read(pd.DataFrame({"y": LEVEL[:60]} | columns))) == {"t": LEVEL[:60].tolist()}


@pytest.mark.parametrize("time", ["cycle", None])
def test_numbered_engines_are_series_with_or_without_their_cycles(read, time):
    frame = panel(engine=[1, 2, 3], cycle=range(1, 41))
    dataset = read(frame if time else frame.drop(columns="cycle"))
    assert series(dataset) == {str(one): rows.y.tolist() for one, rows in frame.groupby("engine")}


@pytest.mark.parametrize(
    ("frame", "name"),
    [
        (panel(date=DAYS[:10], slot=range(48)), "slot"),
        (panel(group=["a", "b", "c"], n=range(30)).drop(columns="n"), "group"),
    ],
)
def test_a_column_that_may_or_may_not_be_the_id_is_refused(read, frame, name):
    with pytest.raises(UserError, match=rf"data\.id={name}\b.*data\.id=none"):
        read(frame, target="y")
    assert len(read(frame, target="y", id=name).train) == frame[name].nunique()


def test_ids_are_found_in_a_table_that_is_too_long_to_search_whole():
    hours = pd.date_range("2010-01-01", periods=50_000, freq="h")
    frame = pd.DataFrame({"gauge": np.repeat(["a", "b"], 50_000), "at": np.tile(hours, 2), "y": 0.5})
    assert Table().read("auto", train=frame).decided["id"] == "gauge"


@pytest.mark.parametrize(("name", "first", "sep"), [("No", 1, ","), ("Satz", 501, ";")])
def test_a_column_that_counts_the_rows_is_no_feature(read, name, first, sep):
    frame = pd.DataFrame({name: range(first, first + 60), "day": DAYS, "y": LEVEL[:60]})
    assert read(frame, sep).features == ("y",)
    assert read(frame, sep, features=[name, "y"]).features == (name, "y")


def test_a_run_that_read_a_row_counter_and_no_category_goes_on_so(read, tmp_path):
    frame = pd.DataFrame({"No": range(60), "sky": ["dry", "wet"] * 30, "y": LEVEL[:60]})
    encoding = NextStep().fit(read(frame, features=["No", "y"]))
    assert Table(train=str(tmp_path / "t.csv")).read_again("next_step", encoding).features == ("No", "y")


@pytest.mark.parametrize(("name", "codes", "sep"), [("region", ["EU", "NA", "APAC"], ","), ("Land", ["DE", "NA"], ";")])
def test_na_among_codes_is_a_level_and_an_id(read, name, codes, sep):
    dataset = read(panel(**{name: codes, "month": MONTHS}), sep, categories=[name], target="y")
    assert dataset.categories == {name: tuple(sorted(codes))}
    assert series(dataset, 1) == {code: [at + 1] * 12 for at, code in enumerate(sorted(codes))}


def test_categories_rest_on_the_training_rows_and_leave_out_remarks_and_the_labels_other_name(read):
    kinds = np.random.default_rng(0).integers(0, 2, (2, 60))
    frame = pd.DataFrame({"date": DAYS, "x": LEVEL[:60], "sky": np.array(["dry", "wet"])[kinds[0]], "fault": kinds[1]})
    frame["verdict"] = frame.fault.map({0: "fine", 1: "broken"})
    frame["remark"] = [f"seen by {chr(65 + at // 26)}{chr(97 + at % 26)}" for at in range(60)]
    frame["late"] = ["old"] * 54 + ["new"] * 6
    dataset = read(frame, target="fault", target_role="class", test_share=0.2)
    assert (dataset.decided["categories"], dataset.features) == ("sky", ("x", "sky"))
    assert read(frame, target="fault", target_role="class", categories="none").features == ("x",)


@pytest.mark.parametrize(("mark", "no", "yes"), [("x", 1, 2), ("1", 0, 1)])
def test_empty_cells_beside_one_mark_mean_no(read, mark, no, yes):
    marked = np.arange(60) % 7 == 3
    frame = pd.DataFrame({"promo": np.where(marked, mark, ""), "date": DAYS, "y": LEVEL[:60]})
    assert series(read(frame, target="y", known="promo")) == {"t": np.where(marked, yes, no).tolist()}


@pytest.mark.parametrize(
    ("titles", "lengths", "sep"),
    [
        ([f"V{at}" for at in range(2, 22)], [12, 20, 15, 20], ","),
        ([f"d_{at}" for at in range(1, 21)], [20] * 4, ";"),
        (list(range(2001, 2006)), [5] * 4, "\t"),
        (list(MONTHS.strftime("%Y-%m-%d")), [12] * 4, ","),
    ],
)
def test_a_row_for_each_series_is_read_so(read, titles, lengths, sep):
    rows = {f"S{at}": (LEVEL[:length] + 100 * at).round(1).tolist() for at, length in enumerate(lengths)}
    frame = pd.DataFrame(rows.values(), list(rows), titles).reset_index(names="name")
    dataset = read(frame, sep, target="value")
    assert (dataset.decided["layout"], series(dataset)) == ("wide", rows)


def test_numbered_columns_are_steps_beside_dates_and_refused_where_nothing_tells(read):
    frame = pd.DataFrame(LEVEL[:200].reshape(10, 20)).add_prefix("s")
    assert len(read(frame.assign(date=DAYS[:10])).features) == 20
    with pytest.raises(UserError, match=r"data\.layout=wide.*data\.layout=long"):
        read(frame)


@pytest.mark.parametrize(
    ("titles", "sep", "keys"),
    [
        (MONTHS.strftime("%b"), ",", {}),
        (["Q1", "Q2", "Q3", "Q4"], ";", {"target": "value"}),
        (["I", "II", "III", "IV"], "\t", {"layout": "calendar"}),
    ],
)
def test_a_row_for_each_year_is_one_series_to_its_last_value(read, titles, sep, keys):
    values = LEVEL[: 10 * len(titles) - 2]
    frame = pd.DataFrame(np.r_[values, np.nan, np.nan].reshape(10, -1), range(2011, 2021), titles)
    (one,) = read(frame.assign(Annual=frame.sum(axis=1)).reset_index(names="Year")[::-1], sep, **keys).train
    assert one.values.tolist() == values[:, None].tolist()
    assert list(one.times) == list(pd.date_range("2011-01", periods=len(values), freq=f"{12 // len(titles)}MS"))


def test_a_calendar_may_hold_several_stations(read):
    frame = panel(Station=["Bay", "Hill"], Year=range(2018, 2021)).drop(columns="y")
    frame[list(MONTHS.strftime("%B"))] = LEVEL[:72].reshape(6, 12)
    assert series(read(frame)) == {"Bay": LEVEL[:36].tolist(), "Hill": LEVEL[36:72].tolist()}


@pytest.mark.parametrize(
    ("name", "target", "time", "id", "interval"),
    [
        ("AirPassengers.csv", "y", "ds", "none", "1mo"),
        ("ETTh1.csv", "OT", "date", "none", "1h"),
        ("m3_monthly_train.csv.gz", "y", "ds", "unique_id", 1),
        ("bike_hour.csv", "cnt", ["dteday", "hr"], "none", "1h"),
    ],
)
def test_public_sets_need_only_their_target(shared_data, name, target, time, id, interval):
    dataset = Table(train=str(shared_data / "forecast" / name), target=target, target_role="series").read("forecast")
    decided = [dataset.decided[key] for key in ("time", "id", "interval", "layout", "categories")]
    assert decided == [time, id, interval, "long", "none"]
    assert "instant" not in dataset.features

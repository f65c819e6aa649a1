"""What a forecaster asks of a table: known inputs, the calendar, held-out steps and their history."""

import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from seqexp.data.sources.table import Table
from seqexp.data.time.calendar import calendar_at
from seqexp.errors import UserError
from seqexp.tasks.forecast.task import Forecast

WHOLE = {"valid_share": 0, "test_share": 0}


def shops(**lengths):
    """`sold` counts each shop's days."""
    days = pd.date_range("2024-01-01", periods=max(lengths.values()))
    return pd.concat(
        pd.DataFrame(
            {"shop": name, "day": days[:n], "step": range(n), "promo": np.arange(n) % 2, "sold": np.arange(n) * 1.0}
        )
        for name, n in lengths.items()
    ).reset_index(drop=True)


def table(**settings):
    return Table(**{"id": "shop", "time": "day", "features": "sold"} | settings)


def scored(split):
    """Each series' first and last scored value."""
    values = {one.id: one.values[one.warmup :, 0] for one in split}
    return {name: (own[0], np.nanmax(own)) for name, own in values.items()}


def test_known_inputs_are_read_and_never_forecast():
    frame = shops(a=30).drop(columns="step")
    for features in (None, "sold"):
        dataset = table(features=features, known="promo").read("forecast", train=frame)
        assert (set(dataset.features), dataset.known, dataset.forecast) == ({"promo", "sold"}, ("promo",), ("sold",))
    with pytest.raises(UserError, match=r"data\.known"):
        table(known="sold", target="sold").read("forecast", train=frame)


@pytest.mark.parametrize(
    ("freq", "steps", "names"),
    [
        ("h", 100, ["hour"]),
        ("6h", 1600, ["hour", "weekday", "month"]),
        ("D", 100, ["weekday"]),
        ("W-FRI", 60, ["month"]),
        ("ME", 30, ["month"]),
        ("YS", 30, []),
    ],
)
def test_the_calendar_gives_the_local_times_parts_that_vary_also_past_the_end(freq, steps, names):
    times = pd.date_range("2024-03-28 23:00", periods=steps + 9, freq=freq, tz="Europe/Berlin")
    parts = pd.DataFrame({"hour": times.hour + 1, "weekday": times.day_of_week + 1, "month": times.month})[names]
    source, frame = Table(time="t", calendar=True, **WHOLE), pd.DataFrame({"t": times[:steps], "x": 1.5})
    dataset = source.read("forecast", train=frame)
    encoding = Forecast().fit(dataset)
    assert dataset.known == tuple(dataset.categories) == tuple(f"calendar.{name}" for name in names)
    assert encoding.targets == ("x",)
    np.testing.assert_array_equal(dataset.train[0].values[:, 1:], parts[:steps])
    (new,) = source.read_input(frame[-1:], encoding)
    np.testing.assert_array_equal(new.values[:, 1:], parts[steps - 1 : steps])
    np.testing.assert_array_equal(calendar_at(new, np.arange(1, 10), dataset.known), parts[steps:])


def test_the_last_steps_of_every_series_are_held_out_behind_their_history():
    dataset = table(valid_steps=5, test_steps=7).read("forecast", train=shops(a=50, b=30))
    assert scored(dataset.train) == {"a": (0, 37), "b": (0, 17)}
    assert scored(dataset.valid) == {"a": (38, 42), "b": (18, 22)}
    assert scored(dataset.test) == {"a": (43, 49), "b": (23, 29)}
    assert [one.warmup for one in dataset.test] == [43, 23]


@pytest.mark.parametrize(
    ("settings", "valid", "test"),
    [
        ({"valid_from": "2024-03-01", "test_from": "2024-03-21"}, (60, 79), (80, 99)),
        ({"valid_from": 20240301}, (60, 89), (90, 99)),
        ({"test_from": "2024-03-21"}, (72, 79), (80, 99)),
        ({"test_steps": 20}, (72, 79), (80, 99)),
        ({"valid_steps": 5, "test_steps": 9, "test_share": 0}, (95, 99), None),
        ({"valid_from": "2024-03-01", "valid_share": 0}, None, (90, 99)),
        ({"test_steps": 0}, (90, 99), None),
        ({"time": "step", "test_from": 70, "valid_steps": 3}, (67, 69), (70, 99)),
        ({"time": "none", "test_steps": 4, "valid_steps": 3}, (93, 95), (96, 99)),
    ],
)
def test_times_steps_and_fractions_can_be_mixed(settings, valid, test):
    dataset = table(**settings).read("forecast", train=shops(a=100, b=100))
    assert (scored(dataset.valid).get("b"), scored(dataset.test).get("b")) == (valid, test)
    assert scored(dataset.train)["b"] == (0, (valid or test)[0] - 1)


@pytest.mark.parametrize(("time", "first"), [("2024-01-02", 24), ("2024-01-02T00:00Z", 19)])
def test_a_cut_is_in_the_files_own_zone_unless_it_names_one(time, first):
    frame = pd.DataFrame({"t": pd.date_range("2024-01-01", periods=50, freq="h", tz="EST"), "x": np.arange(50.0)})
    dataset = Table(time="t", test_from=time).read("forecast", train=frame)
    assert [*scored(dataset.test).values()] == [(first, 49)]
    assert dataset.facts["cuts"]["test"] == str(frame.t[first])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"test_from": "2025-01-01"}, "test_from=2025-01-01.*2024-01-01.*2024-01-30"),
        ({"valid_from": "2024-01-20", "test_from": "2024-01-10"}, "valid_from=2024-01-20"),
        ({"test_steps": 30}, "test_steps=30"),
        ({"test_from": "01/02/2024"}, "test_from=01/02/2024"),
        ({"test_from": "2024-01-20", "time": "none"}, r"data\.test_steps"),
        ({"test_steps": 3, "split": "sequence"}, "split=sequence"),
    ],
)
def test_a_cut_that_cannot_be_made_says_why(settings, message):
    with pytest.raises(UserError, match=message):
        table(**settings).read("forecast", train=shops(a=30, b=30))


def test_rows_that_only_give_the_future_count_for_no_split_and_are_kept():
    frame = shops(a=43).assign(sold=lambda frame: frame.sold.where(frame.step < 40))
    for settings in ({"valid_steps": 4, "test_steps": 4}, {}):
        source = table(known="promo", **settings)
        dataset = source.read("forecast", train=frame)
        assert (scored(dataset.valid), scored(dataset.test)) == ({"a": (32, 35)}, {"a": (36, 39)})
    (new,) = source.read_input(frame, Forecast().fit(dataset))
    np.testing.assert_array_equal(new.values[-4:], [[39, 1], [np.nan, 0], [np.nan, 1], [np.nan, 0]])


@pytest.mark.parametrize("keys", [{"time": "day"}, {"time": "step"}, {"time": "none", "history": "ids"}])
def test_a_file_that_continues_the_series_is_scored_with_their_history(tmp_path, keys):
    frame = shops(a=50, b=50)
    frame[frame.step < 40].to_csv(tmp_path / "train.csv", index=False)
    later = pd.concat([frame[frame.step >= 40], shops(new=5)])
    source = table(train=str(tmp_path / "train.csv"), split="time", **keys)
    dataset = source.read("forecast", test=later)
    assert [(one.id, one.warmup) for one in dataset.test] == [("a", 40), ("b", 40), ("new", 0)]
    assert dataset.test[0].values[:, 0].tolist() == list(range(50))
    alone = replace(source, history=False).read("forecast", test=later)
    assert [series.warmup for series in alone.test] == [0, 0, 0]


@pytest.mark.parametrize(
    "keys", [{"time": "day"}, {"time": "step"}, {"time": "none"}, {"time": "none", "id": "none"}], ids=str
)
def test_series_that_only_share_an_id_are_not_joined(tmp_path, keys):
    shops(a=50, b=50).to_csv(tmp_path / "train.csv", index=False)
    source, others = table(train=str(tmp_path / "train.csv"), **keys), shops(a=10, b=10)
    dataset = source.read("forecast", test=others)
    assert sum(map(len, dataset.test)) == 20
    assert any("data.history=ids" in note for note in dataset.notes) == (keys["time"] == "none")


@pytest.mark.parametrize(
    ("train", "test", "warmups"),
    [
        ("a,5,3,8,4|b,7,1,6", "a,9,2|b,4,4", [4, 3]),
        ("5,3,8,4|7,1,6", "9,2|4,4", [0, 0]),
        ("a,5,3,8,4|b,7,1,6", "a,9,2", [0]),
        ("a,5,3,8,4|b,7,1,6", "a,9,2|b,4,4,7", [0, 0]),
        ("a,5,3,8|b,7,1,6", "a,9,2,5|b,4,4,7", [0, 0]),
    ],
)
def test_a_wide_table_with_no_times_continues_only_as_one_horizon_for_all_named_series(tmp_path, train, test, warmups):
    paths = {"train": tmp_path / "train.csv", "test": tmp_path / "test.csv"}
    for path, rows in zip(paths.values(), (train, test), strict=True):
        path.write_text(rows.replace("|", "\n"))
    dataset = Table(layout="wide", header=0, **paths, **WHOLE).read("forecast")
    assert [series.warmup for series in dataset.test] == warmups


def test_history_runs_through_a_validation_file_and_a_short_break_but_not_into_other_times():
    frame = shops(a=400)
    source = table(id=None, interval="1d")
    dataset = source.read("forecast", train=frame[:30], valid=frame[30:40], test=frame[42:50])
    np.testing.assert_array_equal(dataset.test[0].values[:, 0], [*range(40), np.nan, np.nan, *range(42, 50)])
    assert (dataset.valid[0].warmup, dataset.test[0].warmup) == (30, 42)
    np.testing.assert_array_equal(dataset.test[0].times, frame.day[:50])
    for other in (frame[20:50], frame[300:]):
        assert source.read("forecast", train=frame[:30], test=other).test[0].warmup == 0


@pytest.mark.parametrize("held_out", [{}, {"test_steps": 5}, {"split": "sequence"}])
def test_held_out_test_steps_never_become_the_history_of_a_validation_file(held_out):
    frame = shops(a=50, b=50, c=50)
    files = {"train": frame[frame.step < 40], "valid": frame[frame.step >= 40]}
    source = table(**held_out)
    if "test_steps" in held_out:
        with pytest.raises(UserError, match=r"data\.test_share=0"):
            source.read("forecast", **files)
        source = table(test_share=0, **held_out)
    cured = source.read("forecast", **files)
    assert ([one.warmup for one in cured.valid], cured.test) == ([40, 40, 40], [])
    assert table(**held_out).read("forecast", train=files["train"], valid=shops(other=9)).test


def test_series_that_count_their_own_steps_are_all_tested_or_a_warning_counts_the_rest():
    frame = shops(a=100, b=50, c=40)
    (warning,) = table(time="step", history=False).read("forecast", train=frame).warnings
    assert re.search("2 of 3 .*data.valid_steps=5 data.test_steps=5", warning)
    for settings in ({}, {"history": False, "valid_steps": 5, "test_steps": 5}):
        dataset = table(time="step", **settings).read("forecast", train=frame)
        assert ([last for _, last in scored(dataset.test).values()], dataset.warnings) == ([99, 49, 39], [])


def test_planned_rows_are_not_counted_as_missing_values():
    frame = shops(a=30, b=20)
    frame.loc[[4, 5, 27, 28, 29, 30, 49], "sold"] = np.nan
    facts = table(known="promo", **WHOLE).read("forecast", train=frame).facts
    assert (facts["filled_values"], facts["longest_filled_run"]) == (3, 2)

"""From which steps series are forecast. No model is needed for that."""

import numpy as np
import pandas as pd
import pytest

from seqexp.data.sources.table import Table
from seqexp.errors import UserError
from seqexp.tasks.forecast.task import Forecast

START = pd.Timestamp("2024-01-01")


def item(name, sold_until, planned_until=0, begins=0):
    """Days are counted from `START`."""
    days = np.arange(begins, max(sold_until, planned_until) + 1)
    columns = {"item": name, "step": days, "day": START + pd.to_timedelta(days, "D"), "promo": days % 3 // 2 * 1.0}
    return pd.DataFrame(columns).assign(sold=np.where(days <= sold_until, 10.0 + days % 7, np.nan))


def origins(items, asked="last", **keys):
    """For each series that is forecast: the days of its origins, and the days that its latest forecast is for."""
    source = Table(**{"id": "item", "time": "day", "target": "sold", "features": "sold", "test_share": 0} | keys)
    dataset = source.read(
        "forecast", train=item("a", 59).assign(day=lambda a: a.day.dt.tz_localize(items[0].day.dt.tz))
    )
    task = Forecast(horizon=4).fitted(dataset)
    sequences = source.resolved(**dataset.decided).read_input(pd.concat(items), task.encoding)
    found = {}
    for sequence, steps, first, last in task.origins(sequences, asked):
        due = [step for step in range(steps[-1] + 1, steps[-1] + 5) if first <= step <= last]
        times = sequence.shown_times(np.array([*steps, *due]))
        days = [(pd.Timestamp(time[:10]) - START).days if isinstance(time, str) else time for time in times]
        found[sequence.id] = days[: len(steps)], days[len(steps) :]
    return found


def test_all_series_are_forecast_for_the_same_dates_and_one_that_ended_long_ago_is_named(caplog):
    items = [item("whole", 59), item("stops", 55), item("empty", 57, 59), item("gone", 54), item("blank", 30, 59)]
    assert origins(items) == dict.fromkeys(["whole", "stops", "empty"], ([59], [60, 61, 62, 63]))
    assert '"gone"' in caplog.text and '"blank"' in caplog.text and '"stops"' not in caplog.text


@pytest.mark.parametrize(("asked", "time"), [("ends", "day"), ("last", "step")])
def test_series_with_no_dates_are_forecast_from_their_own_ends_and_any_on_request(asked, time):
    assert origins([item("a", 59), item("b", 20)], asked, time=time) == {
        "a": ([59], [60, 61, 62, 63]),
        "b": ([20], [21, 22, 23, 24]),
    }


def test_a_time_is_the_last_step_up_to_it_in_each_series_that_was_running_then():
    found = origins([item("a", 59), item("gone", 20), item("late", 59, begins=30)], ["2024-02-10 12:00", "2024-01-11"])
    assert {name: days for name, (days, _) in found.items()} == {"a": [10, 40], "gone": [10], "late": [40]}


@pytest.mark.parametrize(("time", "day"), [("2024-01-11", 10), ("2024-01-10T15:00Z", 10), ("2024-01-10T14:00Z", 9)])
def test_a_time_is_local_unless_it_has_an_offset(time, day):
    tokyo = item("a", 59).assign(day=lambda frame: frame.day.dt.tz_localize("Asia/Tokyo"))
    assert origins([tokyo], [time])["a"][0] == [day]


@pytest.mark.parametrize("times", [["2023-12-31"], ["2024-01-20", "2024-03-05"], ["latest"], ["03/02/2024"], ["20"]])
def test_a_time_that_no_series_has_is_refused(times):
    with pytest.raises(UserError, match=f"origins={times[-1]}"):
        origins([item("a", 59)], times)


def test_only_the_latest_piece_of_a_series_with_a_long_gap_is_forecast(caplog):
    assert origins([item("a", 55), item("a", 59, begins=59)], max_gap="2d") == {"a#2": ([59], [60, 61, 62, 63])}
    assert "left out" not in caplog.text


def test_a_delisted_item_stops_no_other_and_a_launch_is_forecast_from_its_first_day(caplog):
    items = [item("a", 59, 63), item("delisted", 59), item("leaving", 59, 61), item("launch", 0, 63, begins=62)]
    assert origins(items, known="promo") == {
        "a": ([59], [60, 61, 62, 63]),
        "leaving": ([59], [60, 61]),
        "launch": ([59], [62, 63]),
    }
    assert '"delisted"' in caplog.text and '"leaving"' in caplog.text


def test_a_day_that_passed_with_no_row_is_no_hole_in_the_plan():
    closed = item("b", 59, 63).query("step not in (42, 61)")
    assert origins([item("a", 59, 63), closed], ["2024-02-10"], known="promo")["b"] == ([40], [41, 42, 43, 44])
    with pytest.raises(UserError, match=r'"promo".*2024-03-02'):
        origins([item("a", 59, 63), closed], known="promo")


def test_a_plan_with_a_hole_or_one_that_is_short_for_all_is_refused():
    holed = item("b", 59, 63).assign(promo=lambda frame: frame.promo.mask(frame.step == 61))
    for items, day in (([item("a", 59, 63), holed], "2024-03-02"), ([item("a", 59, 62), item("b", 59)], "2024-03-04")):
        with pytest.raises(UserError, match=f'"promo".*{day}'):
            origins(items, known="promo")

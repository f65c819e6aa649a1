"""Which training series show how a new one begins."""

import numpy as np
import pytest

from seqexp.data import Dataset, Sequence
from seqexp.tasks.forecast.task import Forecast


@pytest.mark.parametrize(("launches", "first_value", "cold_steps"), [(10, 5, 32), (9, 100, 0)])
def test_launches_alone_show_it_where_there_are_enough(launches, first_value, cold_steps):
    days = np.arange("2024-01-01", "2024-06-01", dtype="datetime64[D]")
    old = [Sequence(f"old{n}", np.full((len(days), 1), 100.0), times=days) for n in range(20)]
    new = [Sequence(f"new{n}", np.full((n + 3, 1), 5.0), times=days[-n - 3 :]) for n in range(launches)]
    task = Forecast(horizon=2).fitted(Dataset(old + new))
    median = np.median(task.series.beginnings[0].first_values)
    assert task.encoding.target_scale.undo(median).item() == pytest.approx(first_value)
    assert (task.cold_steps(old[0]), task.cold_steps(new[0])) == (cold_steps, 0)

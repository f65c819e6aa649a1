"""Code that was stored in format 2 finds our names, and our defaults, as they were."""

import pkgutil

import numpy as np
import pytest

from seqexp.base.user_code import Code, File
from seqexp.data import Dataset, Sequence
from seqexp.runs.migrate import MOVED
from seqexp.runs.migrate_code import translator


def imported(source):
    file = File("/gone/old.py", source.encode(), translator=translator(2))
    return Code({"old": file}, stored=True).module("old", lasting=True)


def test_every_moved_name_leads_somewhere():
    assert all(pkgutil.resolve_name(name) is not None for name in MOVED.values())


def test_a_subclass_has_the_old_defaults_of_its_base_and_keeps_its_own():
    old = imported("""
from dataclasses import dataclass
from seqexp.data.sources.table import Table

@dataclass(frozen=True, kw_only=True)
class Mine(Table):
    test_share: float = 0.3
""")
    assert (old.Mine().history, old.Mine().test_share) == (False, 0.3)


@pytest.mark.parametrize(("keys", "name"), [({}, "next_step"), ({"context": 4}, "forecast")])
def test_a_subclass_of_the_old_forecast_is_the_task_that_its_keys_made_it(keys, name):
    old = imported("from seqexp.data.tasks import Forecast\nclass Mine(Forecast): ...")
    dataset = Dataset(train=[Sequence("a", np.sin(np.arange(50.0))[:, None])], features=("y",))
    task = old.Mine(horizon=2, **keys).fitted(dataset)
    assert (task.name, task.encoding.horizon, task.context_steps) == (name, 2, keys.get("context", 0))


@pytest.mark.parametrize(
    ("base", "layout"), [("Batching", "packed(longest_first, 2, 4)"), ("Packed", "super().windows(longest_first)")]
)
def test_a_batching_that_cut_its_own_windows_gives_the_same_ones(base, layout):
    old = imported(f"""
from seqexp.data.batching import {base}
from seqexp.data.cutting import packed

class Sorted({base}):
    name = "sorted"

    def windows(self, sequences, horizon=0):
        longest_first = sorted(sequences, key=lambda steps: -len(steps.inputs))
        return {layout}
""")
    layout = old.Sorted(size=2, window=4).layout(np.array([2, 7, 3, 5]), np.random.default_rng(0))
    segments = zip(layout.sequence, layout.lane, layout.row, layout.length, strict=True)
    assert sorted(segments) == [(0, 0, 7, 2), (1, 0, 0, 7), (2, 1, 5, 3), (3, 1, 0, 5)]

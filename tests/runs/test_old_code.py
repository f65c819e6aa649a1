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

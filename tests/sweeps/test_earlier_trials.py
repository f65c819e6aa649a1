"""A sweep knows the trials of seqexp 0.1.0, whose tag digests every key that it had."""

import sqlite3
from contextlib import closing

import pytest

from tests.sweeps.trials import TINY


@pytest.mark.parametrize("axes", [["optim.lr=0.005,0.01"], ["optim.lr=interval(0.001,0.1)", "search.trials=2"]])
def test_they_are_not_run_again_though_the_config_has_gained_a_key_and_a_group(workspace, axes):
    def sweep(*more):
        outcome = workspace.train("-m", *TINY, *axes, "tracking.figures=false", "tracking.sweep=old", *more)
        return [trial["run_id"] for trial in outcome.result["trials"]]

    first = sweep()
    with closing(sqlite3.connect(workspace.folder / "mlflow.db")) as store, store:
        store.execute("UPDATE tags SET value = substr(run_uuid, 1, 20) WHERE key = 'seqexp.trial'")
        store.execute("DELETE FROM params WHERE key = 'model.init_bias' OR key LIKE 'carry%'")
    assert sweep() == first
    if len(axes) == 1:
        assert not set(sweep("carry=stateless")) & set(first)

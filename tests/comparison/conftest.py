"""Runs with known numbers, in the real store that a module shares."""

import pytest

from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import TRAINING_TAG, Store


@pytest.fixture(scope="module")
def log_run(module_workspace):
    store = Store(TrackingSettings(uri=module_workspace.uri))

    def log(sweep, best, parameters, status="FINISHED", name="rmse", size=100, more=(), **tags):
        """Its last validation is worse than its best, and its test score runs against both."""
        usual = {"sweep": sweep, "objective": f"valid/{name}", "data.checksum.valid": "a", "command": f"train {best}"}
        run = store.start("run", {TRAINING_TAG: "1"} | usual | tags)
        run.log_parameters({"model.hidden": 8, "seed": 0} | parameters)
        run.write_text("notes.txt", "A run with metrics and no file would be one whose files are elsewhere.")
        run.log_metrics({f"valid/{name}": best}, 10)
        last = {f"valid/{name}": 50 - best, f"best/{name}": best, f"test/{name}": 9 - best}
        run.log_metrics(last | {"model/parameters": size, "speed/training_seconds": 2} | dict(more), 20)
        run.set_status(status)
        return run.id

    return log

"""Serve MLflow's UI for the store, on this machine only, and print the link to the runs' charts.

    python -m seqexp.ui
    python -m seqexp.ui tracking.sweep=last
    python -m seqexp.ui port=5001 tracking.uri=sqlite:///elsewhere/mlflow.db

Ctrl-C stops it.
"""

from __future__ import annotations

from collections.abc import Sequence

from seqexp.base.messages import log
from seqexp.cli.command import run_command
from seqexp.config.components import typed
from seqexp.config.invocation import Invocation
from seqexp.errors import UserError
from seqexp.sweeps.charts import sweep_link
from seqexp.tracking.charts import charts_link
from seqexp.tracking.records import find_sweep
from seqexp.tracking.server import USUAL_PORT, Serving, free_port, serving
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store


def ui(invocation: Invocation) -> None:
    """Serve MLflow's UI until Ctrl-C."""
    port = typed(Serving, {"port": invocation.values["port"]}).port
    store = Store(typed(TrackingSettings, invocation.values["tracking"], "tracking"))
    experiment = _experiment(store, invocation.overrides)
    sweep = find_sweep(store, store.settings.sweep, "tracking.sweep") if store.settings.sweep else None

    def link(server: str) -> str:
        return sweep_link(store, server, sweep) if sweep else charts_link(store.client, server, experiment)

    if store.is_server:
        log.info(f"The store is a server, with a UI of its own: {link(store.uri)}")
        return
    log.info(f"Starting MLflow's UI for {store.uri}. Ctrl-C stops it.")
    with serving(store, port or free_port(USUAL_PORT)) as (address, server):
        log.info(f"Open {link(address)}")
        server.wait()


def _experiment(store: Store, overrides: Sequence[str]) -> str:
    """The id of the experiment that the command names, or else of the latest run's."""
    if any(override.startswith("tracking.experiment=") for override in overrides):
        name = store.settings.experiment
        chosen = store.client.get_experiment_by_name(name)
        if not chosen:
            raise UserError(f"tracking.experiment={name}: there is no such experiment in {store.uri}. Check the name.")
        return chosen.experiment_id
    latest = next(store.search(limit=1), None)
    return latest.info.experiment_id if latest else "0"  # MLflow's default experiment


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `ui` command."""
    run_command("ui", ui, __doc__, arguments)


if __name__ == "__main__":
    main()

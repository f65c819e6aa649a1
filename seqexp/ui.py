"""Serve MLflow's UI for the store, on this machine only, and print the link to the runs' charts.

    python -m seqexp.ui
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
from seqexp.tracking.charts import MODE_HINT, charts_link
from seqexp.tracking.settings import TrackingSettings
from seqexp.tracking.store import Store


def ui(invocation: Invocation) -> None:
    """Serve MLflow's UI until Ctrl-C."""
    from seqexp.tracking.server import USUAL_PORT, Serving, free_port, serving

    port = typed(Serving, {"port": invocation.values["port"]}).port
    store = Store(typed(TrackingSettings, invocation.values["tracking"], "tracking"))
    if any(override.startswith("tracking.experiment=") for override in invocation.overrides):
        name = store.settings.experiment
        chosen = store.client.get_experiment_by_name(name)
        if not chosen:
            raise UserError(f"tracking.experiment={name}: there is no such experiment in {store.uri}. Check the name.")
        experiment = chosen.experiment_id
    else:
        latest = next(store.search(limit=1), None)
        experiment = latest.info.experiment_id if latest else "0"  # MLflow's default experiment
    if store.is_server:
        log.info(f"The store is a server, with a UI of its own: {charts_link(store.client, store.uri, experiment)}")
        return
    log.info(f"Starting MLflow's UI for {store.uri}. Ctrl-C stops it.")
    with serving(store, port or free_port(USUAL_PORT)) as (address, server):
        log.info(f"Open {charts_link(store.client, address, experiment)}\n{MODE_HINT}")
        server.wait()


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the `ui` command."""
    run_command("ui", ui, __doc__, arguments)


if __name__ == "__main__":
    main()

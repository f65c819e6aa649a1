"""Links into MLflow's UI that open on the learning curves."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from urllib.parse import quote, urlencode, urlsplit

from seqexp.tracking.client import Client
from seqexp.tracking.faults import StoreFailed

_SECTIONS = ("valid", "train", "Model metrics")
"""The curves and the figures. The UI sorts its sections by name, and so these last, unless a view orders them."""
MODE_HINT = 'If a run opens in the mode "GenAI", click "Model training" once. The browser remembers that.'
"""The mode is in the link, which a run's page drops, or in the browser. The UI ignores `mlflow.experimentKind`."""


def charts_link(client: Client, server: str, experiment_id: str, condition: str = "") -> str:
    """The address of an experiment's charts, for the runs that meet `condition`. MLflow's start page shows none.

    The link's view is stored as a tag of the experiment, as the UI's own Share button does.
    """
    selection = {"searchFilter": condition} if condition else {}
    sections = [{"uuid": name, "name": name, "display": True, "columns": 2} for name in _SECTIONS]
    image = {"type": "IMAGE", "metricSectionId": _SECTIONS[-1], "step": 0, "showRunParams": False}  # they would hide it
    charts = [image | {"uuid": key, "imageKeys": [key]} for key in ("gates", "fit")]
    view = json.dumps(
        {"compareRunSections": sections, "compareRunCharts": charts, "isAccordionReordered": True} | selection
    )
    key = hashlib.sha256(view.encode()).hexdigest()[:8]
    with suppress(StoreFailed), client.retry_for(0):  # a store that may only be read has its charts, in the UI's order
        client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{key}", view)
        selection = {"viewStateShareKey": key}  # the UI ignores a view whose address has a filter too
    address = urlsplit(server)
    root = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}"
    query = urlencode({"workflowType": "machine_learning", "compareRunsMode": "CHART"} | selection, quote_via=quote)
    return f"{root}/#/experiments/{experiment_id}/runs?{query}"

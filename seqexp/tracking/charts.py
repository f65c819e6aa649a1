"""Links into MLflow's UI that open on the learning curves."""

from __future__ import annotations

import hashlib
import json
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

_FIRST = ("valid", "train")
"""The UI sorts its sections by name, which puts these after a dozen others, unless a shared view orders them."""


def charts_link(client: Any, server: str, experiment_id: str, condition: str = "") -> str:
    """The address of an experiment's charts, for the runs that meet `condition`. MLflow's start page shows none.

    The link's view is stored as a tag of the experiment, as the UI's own Share button does.
    """
    runs = {"searchFilter": condition} if condition else {}
    sections = [{"uuid": name, "name": name, "display": True, "isReordered": False} for name in _FIRST]
    view = json.dumps({"compareRunSections": sections, "compareRunCharts": [], "isAccordionReordered": True} | runs)
    key = hashlib.sha256(view.encode()).hexdigest()[:8]
    try:
        client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{key}", view)
        runs = {"viewStateShareKey": key}  # the UI ignores a view whose address has a filter too
    except Exception:  # a store that may only be read still has its charts, in the UI's own order
        pass
    address = urlsplit(server)
    root = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}"
    query = urlencode({"workflowType": "machine_learning", "compareRunsMode": "CHART"} | runs, quote_via=quote)
    return f"{root}/#/experiments/{experiment_id}/runs?{query}"

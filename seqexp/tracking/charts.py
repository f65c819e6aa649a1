"""Links into MLflow's UI that open on the learning curves."""

from __future__ import annotations

import hashlib
import json
from contextlib import suppress
from urllib.parse import quote, urlencode, urlsplit

from seqexp.tracking.client import Client
from seqexp.tracking.faults import StoreFailed

_IMAGES = "Model metrics"
VIEW = {
    "runsHiddenMode": "SHOW_ALL",  # the default is the first ten
    # The UI sorts its sections by name, which puts the curves last, unless a view orders them.
    "isAccordionReordered": True,
    "compareRunSections": [
        {"uuid": name, "name": name, "display": True, "columns": 2} for name in ("valid", "train", _IMAGES)
    ],
    # The runs' parameters would hide the images.
    "compareRunCharts": [
        {
            "uuid": key,
            "type": "IMAGE",
            "imageKeys": [key],
            "metricSectionId": _IMAGES,
            "step": 0,
            "showRunParams": False,
        }
        for key in ("gates", "fit")
    ],
}
"""The layout of the charts, in the form that the UI stores."""


def charts_link(
    client: Client, server: str, experiment_id: str, condition: str = "", order: tuple[str, bool] | None = None
) -> str:
    """The address of an experiment's charts, for the runs that meet `condition`. MLflow's start page shows none.

    `order` is a metric to sort the runs by, and whether ascending. The link's view is stored as a tag of the
    experiment, as the UI's own Share button does.
    """
    selection: dict[str, object] = {"searchFilter": condition} if condition else {}
    if order:
        metric, ascending = order
        selection |= {"orderByKey": f"metrics.`{metric}`", "orderByAsc": str(ascending).lower()}
    view = json.dumps(VIEW | selection)
    key = hashlib.sha256(view.encode()).hexdigest()[:8]
    with suppress(StoreFailed), client.retry_for(0):  # a store that may only be read has its charts, in the UI's order
        client.set_experiment_tag(experiment_id, f"mlflow.sharedViewState.{key}", view)
        selection = {"viewStateShareKey": key}  # the UI ignores a view whose address has a filter too
    address = urlsplit(server)
    root = f"{address.scheme}://{address.netloc.rpartition('@')[2]}{address.path.rstrip('/')}"
    query = urlencode({"workflowType": "machine_learning", "compareRunsMode": "CHART"} | selection, quote_via=quote)
    return f"{root}/#/experiments/{experiment_id}/runs?{query}"

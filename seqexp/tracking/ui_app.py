"""The app that `ui` serves: MLflow's own, whose start page also sets a few of the browser's defaults.

MLflow applies a link's view once, and falls back on the browser's stored layout after a reload or Back. A run's page
drops the link's mode, and falls back on "GenAI". No setting of a server or a store changes these defaults.
"""

from __future__ import annotations

import json
from pathlib import Path

from mlflow.server import app as flask_app
from mlflow.server.fastapi_app import app

from seqexp.tracking.charts import VIEW

__all__ = ["app"]

_SCRIPT = """<script>{
  localStorage["mlflow.workflowType_v1"] ??= '"machine_learning"';
  localStorage["mlflow.assistant.fab.autoOpenedOnFirstLoad_v1"] = "true";  // or its panel covers the charts
  const experiment = location.hash.match(/^#\\/experiments\\/(\\d+)/)?.[1];
  const key = `MLflowLocalStorage-1.1-ExperimentPage-["${experiment}"]-ReactComponentState`;
  const stored = JSON.parse(localStorage[key] ?? "{}");
  // A layout that the user has arranged is kept.
  if (experiment && !stored.isAccordionReordered) localStorage[key] = JSON.stringify({ ...stored, ...VIEW });
}</script>"""


def _start_page() -> str:
    page = Path(str(flask_app.static_folder), "index.html").read_text("utf-8")
    return page.replace("</head>", f"{_SCRIPT.replace('VIEW', json.dumps(VIEW))}</head>")


flask_app.view_functions["serve"] = _start_page

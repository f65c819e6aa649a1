"""The `tracking` keys."""

from __future__ import annotations

from dataclasses import dataclass

from seqexp.base.bounds import Positive


@dataclass(frozen=True, kw_only=True)
class TrackingSettings:
    """Where and under which names runs are logged.

    Args:
        uri: The MLflow store: a folder, a SQLite file, a server or a database. null is `MLFLOW_TRACKING_URI`, or else
            `mlflow.db` in the working folder.
        experiment: The MLflow experiment: by default `MLFLOW_EXPERIMENT_NAME`, or else `seqexp`.
        artifacts: Where a new experiment keeps its runs' files. See docs/team.md#where-the-files-are.
        name: The run's name. null gives one such as `ptb-lstm-stateful`.
        sweep: The sweep's name, which is each trial's tag `sweep`. Under `-m`, null is the experiment and the time.
        figures: Draw figures during and after training. They can take longer than a small trial.
        outage_seconds: How long the store may be unreachable before the run stops.
    """

    uri: str | None = None
    experiment: str = "seqexp"
    artifacts: str | None = None
    name: str | None = None
    sweep: str | None = None
    figures: bool = True
    outage_seconds: Positive = 120.0

"""Metrics are sums over targets, divided at the end."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqexp.data.encoding import Encoding

Metrics = dict[str, float]


@dataclass
class Totals:
    targets: int = 0
    sums: dict[str, Any] = field(default_factory=dict)
    """As the head names them, in float64."""

    def add(self, sums: Mapping[str, Any], targets: int) -> None:
        self.targets += targets
        for name, value in sums.items():
            self.sums[name] = self.sums.get(name, 0.0) + np.asarray(value, np.float64)

    def metrics(self, encoding: Encoding) -> Metrics:
        if not self.targets:
            return {}
        loss = float(self.sums["loss"]) / self.targets
        metrics = {"loss": loss, "targets": self.targets}
        if encoding.vocabulary:
            metrics["perplexity"] = math.inf if loss > 700 else math.exp(loss)
            if encoding.vocabulary.level == "char":
                metrics["bits_per_character"] = loss / math.log(2)
        elif encoding.classes:
            metrics["accuracy"] = float(self.sums["correct"]) / self.targets
        else:
            metrics |= self._errors(encoding)
        return metrics

    def _errors(self, encoding: Encoding) -> Metrics:
        """In the data's units: over everything, for each column of several, and for each lead of several."""
        assert encoding.target_scale
        deviation, columns = encoding.target_scale.deviation, len(encoding.targets)
        squared, absolute, present = (
            np.reshape(self.sums[n], (-1, columns)) for n in ("squared", "absolute", "present")
        )
        parts: dict[str, Any] = {"": np.s_[:]}
        if columns > 1:
            parts |= {f"/{name}": np.s_[:, index] for index, name in enumerate(metric_names(encoding.targets))}
        if encoding.horizon > 1:
            parts |= {f"_lead/{lead + 1}": lead for lead in range(encoding.horizon)}
        errors = {}
        for suffix, part in parts.items():
            if count := present[part].sum():
                errors[f"rmse{suffix}"] = math.sqrt((squared * deviation**2)[part].sum() / count)
                errors[f"mae{suffix}"] = float((absolute * deviation)[part].sum() / count)
        return errors


def metric_names(columns: tuple[str, ...]) -> list[str]:
    """Column names with only the characters that MLflow takes in a key, and still distinct."""
    names: list[str] = []
    for column in columns:
        name = re.sub(r"[^\w .-]|^\.+", "_", column)[:150] or "_"
        while name in names:
            name += "_"
        names.append(name)
    return names


def prefixed(prefix: str, metrics: Metrics, suffix: str = "") -> Metrics:
    return {f"{prefix}/{name}{suffix}": value for name, value in metrics.items()}


def overall(metrics: Metrics) -> Metrics:
    """Without the counts and the break-downs, which as curves would bury the few that matter."""
    return {name: value for name, value in metrics.items() if "/" not in name and name != "targets"}


def is_better(metrics: Metrics, best: Metrics, headline: str) -> bool:
    """By the headline metric, and on a tie by the loss."""
    sign = -1 if headline == "accuracy" else 1
    return not best or (sign * metrics[headline], metrics["loss"]) < (sign * best[headline], best["loss"])

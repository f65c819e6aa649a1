"""Metrics are sums over targets, divided at the end."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from seqexp.backend.runtime import tf
from seqexp.data.window import Window
from seqexp.errors import UserError
from seqexp.nn.head import Head, Metrics
from seqexp.tasks.task import Task

ADDED_LOSS = "added loss/"
"""Begins the name of a sum that holds a block's further loss, and the steps that it was taken over."""


@dataclass
class Totals:
    """The sums of many windows."""

    targets: int = 0
    sums: dict[str, Any] = field(default_factory=dict)
    """As the head names them, in float64."""

    def add(self, sums: Mapping[str, Any], targets: int) -> None:
        """Count in one window."""
        self.targets += targets
        for name, value in sums.items():
            self.sums[name] = self.sums.get(name, 0.0) + np.asarray(value, np.float64)

    def metrics(self, head: Head) -> Metrics:
        """The loss, the count of targets and the head's own metrics. With no target, there are none."""
        if not self.targets:
            return {}
        loss = float(self.sums["loss"]) / self.targets
        metrics = {"loss": loss, "targets": self.targets} | head.metrics(self.sums, self.targets)
        for name, sums in self.sums.items():
            if name.startswith(ADDED_LOSS):
                total, steps = sums
                metrics[f"{name.removeprefix(ADDED_LOSS)}_loss"] = float(total / steps)
        return metrics


class Objective(NamedTuple):
    """The metric that chooses the best weights, with the direction that its head or its task declares."""

    name: str
    sign: int
    """1 if lower is better, and -1 if higher is."""

    @classmethod
    def of(cls, task: Task, head: Head, name: str | None = None) -> Objective:
        """The metric `name`, or else the task's default for this head."""
        name = (name or task.objective(head)).removeprefix("valid/")
        return cls(name, -1 if name.partition("/")[0] in higher_is_better(task, head) else 1)

    def check(self, task: Task, head: Head, like: Window) -> None:
        """Refuse a metric that `head` does not give. It is asked about one step, with targets shaped `like` these."""
        assert like.targets is not None
        targets = tf.zeros_like(like.targets[:1, :1])
        totals = Totals()
        totals.add(head.sums(tf.zeros((1, 1, head.width)), targets, tf.ones((1, 1), bool)), 1)
        known = totals.metrics(head).keys() - {"targets"}
        if evaluator := task.evaluator(head, []):
            known.update(evaluator.names)
        if self.name not in known:
            choice = ", ".join(sorted(name for name in known if "/" not in name))
            raise UserError(f"trainer.objective={self.name}: this head has no such metric. Choose from {choice}.")

    def is_better(self, metrics: Metrics, best: Metrics) -> bool:
        """By this metric, and on a tie by the loss."""
        name, sign = self
        return not best or (sign * metrics[name], metrics["loss"]) < (sign * best[name], best["loss"])


def higher_is_better(task: Task, head: Head) -> tuple[str, ...]:
    """The metrics of a run of which more is better."""
    return (*head.higher_is_better, *task.higher_is_better)


def prefixed(prefix: str, metrics: Metrics) -> Metrics:
    """The metrics under names such as `valid/loss`."""
    return {f"{prefix}/{name}": value for name, value in metrics.items()}


def overall(metrics: Metrics) -> Metrics:
    """Without the counts and the break-downs, which as curves would bury the few that matter."""
    return {name: value for name, value in metrics.items() if "/" not in name and name != "targets"}

"""Show a run's progress and results. Text is shown as it is, never read as markup."""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from datetime import timedelta

from seqexp.base.messages import log
from seqexp.base.plain_text import metric_names, number, printable
from seqexp.base.progress import bar, on_terminal
from seqexp.data.dataset import SPLITS
from seqexp.training.loop import Loop, Report

_PLAIN_LINE_SECONDS = 30
_MOST_ROWS = 8
"""Of one metric's break-down, by lead or by column. MLflow has them all."""


def show_metrics(metrics: Mapping[str, float], targets: tuple[str, ...] = ()) -> None:
    """A table, with a column for each split. `targets` are the names that its break-downs get back."""
    target_names = dict(zip(metric_names(targets), map(printable, targets), strict=True))
    table: dict[str, dict[str, str]] = {}
    for key, value in metrics.items():
        split, _, name = key.partition("/")
        if split in SPLITS:
            metric, slash, part = name.partition("/")
            table.setdefault(metric + slash + target_names.get(part, part), {})[split] = number(value)
    rows_of = Counter(name.partition("/")[0] for name in table)
    hidden = {name for name in table if "/" in name and rows_of[name.partition("/")[0]] > _MOST_ROWS + 1}
    table = {name: row for name, row in table.items() if name not in hidden}
    splits = [split for split in SPLITS if any(split in row for row in table.values())]
    width = max(map(len, table), default=0)
    lines = [" " * width + "".join(split.rjust(12) for split in splits)]
    for name, row in table.items():
        lines.append(name.ljust(width) + "".join(row.get(split, "").rjust(12) for split in splits))
    if hidden:
        lines.append(f"{len(hidden):,} more rows, by lead, column or class, are in MLflow and in result.json.")
    log.info("\n" + "\n".join(line.rstrip() for line in lines) + "\n")


class TrainingDisplay:
    """A progress bar on a terminal, a plain line now and then elsewhere, and a line for each stage."""

    def __init__(self, loop: Loop) -> None:
        self.loop = loop
        self.reported_at = self.shown_at = time.monotonic()
        self.reported_step = loop.progress.step
        self.timed_seconds, self.timed_steps = 0.0, 0
        self.kinds_seen: set[str] = set()
        self.bar: Callable[..., None] | None = None
        self._stack = ExitStack()

    def __enter__(self) -> TrainingDisplay:
        if on_terminal():
            self.bar = self._stack.enter_context(bar("compiling", self.loop.last_step()))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def show(self, report: Report) -> None:
        at = self.loop.progress
        self._time(report)
        if report.ends_stage or report.valid:
            log.info(self._line(at.epoch + 1 if at.windows else at.epoch, report.valid))
        elif time.monotonic() - self.shown_at < (0.25 if self.bar else _PLAIN_LINE_SECONDS):
            return
        elif self.bar:
            self.bar(total=self.loop.last_step(), completed=at.step, description=self._line(at.epoch + 1, {}))
        else:
            log.info(self._line(at.epoch + 1, {}))
        self.shown_at = time.monotonic()

    def _time(self, report: Report) -> None:
        """Measure the pace without compilation, which the first gate curves and the first validation need too."""
        now, step = time.monotonic(), self.loop.progress.step
        kind = "validation" if report.valid else "curves" if report.curves else "step"
        if kind in self.kinds_seen and not self.loop.step.compiled_now:
            self.timed_seconds += now - self.reported_at
            self.timed_steps += step - self.reported_step
        self.kinds_seen.add(kind)
        self.reported_at, self.reported_step = now, step

    def _line(self, epoch: int, valid: Mapping[str, float]) -> str:
        loop = self.loop
        step, last_step = loop.progress.step, loop.last_step()
        if loop.progress.stages:
            parts = [f"epoch {epoch}  step {step:,}/{last_step:,}"]
        else:
            parts = [f"epoch {epoch}/{loop.settings.epochs}  step {step:,}"]
        objective = loop.objective.name
        train = loop.train_metrics()
        if objective in train:  # training lacks those that only a backtest gives
            parts.append(f"{objective} {number(train[objective])}")
        if valid:
            label = "" if objective in train else f" ({objective})"
            parts.append(f"valid {number(valid[objective])}{label}")
        for speed in loop.speed().values():
            parts.append(f"{speed:,.0f} {loop.scorer.task.unit}/s")
        done, seconds = self.timed_steps, self.timed_seconds
        # An estimate that comes sooner is far off.
        if last_step and last_step > step and done > 0 and (done > last_step / 20 or seconds > 30):
            parts.append(f"{timedelta(seconds=round(seconds / done * (last_step - step)))} left")
        return "  ".join(parts)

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
from seqexp.training.loop import Loop, Report

_PLAIN_LINE_SECONDS = 30
_MOST_ROWS = 8
"""Of one metric's break-down, by lead or by column. MLflow has them all."""


def show_metrics(metrics: Mapping[str, float], targets: tuple[str, ...] = ()) -> None:
    """A table, with a column for each split. `targets` are the names that its break-downs get back."""
    own = dict(zip(metric_names(targets), map(printable, targets), strict=True))
    table: dict[str, dict[str, float]] = {}
    for key, value in metrics.items():
        split, _, name = key.partition("/")
        if split in ("train", "valid", "test"):
            metric, slash, part = name.partition("/")
            table.setdefault(metric + slash + own.get(part, part), {})[split] = value
    parts = Counter(name.partition("/")[0] for name in table)
    long = {name for name in table if "/" in name and parts[name.partition("/")[0]] > _MOST_ROWS + 1}
    table = {name: row for name, row in table.items() if name not in long}
    splits = [split for split in ("train", "valid", "test") if any(split in row for row in table.values())]
    width = max(map(len, table), default=0)
    lines = [" " * width + "".join(f"{split:>12}" for split in splits)]
    for name, row in table.items():
        lines.append(name.ljust(width) + "".join(f"{number(row[s]) if s in row else '':>12}" for s in splits))
    if long:
        lines.append(f"{len(long):,} more rows, by lead, column or class, are in MLflow and in result.json.")
    log.info("\n" + "\n".join(line.rstrip() for line in lines) + "\n")


class TrainingDisplay:
    """A progress bar on a terminal, a plain line now and then elsewhere, and a line for each stage."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.shown = loop, time.monotonic()
        self.began = (time.monotonic(), loop.progress.step)
        self.bar: Callable[..., None] | None = None
        self._stack = ExitStack()

    def __enter__(self) -> TrainingDisplay:
        if on_terminal():
            self.bar = self._stack.enter_context(bar("compiling", self.loop.last_step()))
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def show(self, report: Report) -> None:
        at, headline = self.loop.progress, self.loop.objective.name
        if at.step == self.began[1] + 1:  # the first step's compilation says nothing of the time left
            self.began = (time.monotonic(), self.began[1])
        if report.ends_stage or report.valid:
            valid = f"  valid {number(report.valid[headline])}" if report.valid else ""
            log.info(self._line(at.epoch + bool(at.windows), valid))
        elif time.monotonic() - self.shown < (0.25 if self.bar else _PLAIN_LINE_SECONDS):
            return
        elif self.bar:
            self.bar(total=self.loop.last_step(), completed=at.step, description=self._line(at.epoch + 1))
        else:
            log.info(self._line(at.epoch + 1))
        self.shown = time.monotonic()

    def _line(self, epoch: int, valid: str = "") -> str:
        loop, step, headline = self.loop, self.loop.progress.step, self.loop.objective.name
        line = f"epoch {epoch}/{loop.settings.epochs}  step {step:,}"
        if loop.progress.stages:
            line = f"epoch {epoch}  step {step:,}/{loop.last_step():,}"
        if headline in (train := loop.train_metrics()):
            line += f"  {headline} {number(train[headline])}{valid}"
        else:  # only a backtest gives it
            line += valid and f"{valid} ({headline})"
        for speed in loop.speed().values():
            line += f"  {speed:,.0f} {loop.scorer.task.unit}/s"
        total, done = loop.last_step(), step - self.began[1] - 1
        seconds = time.monotonic() - self.began[0]
        if total and total > step and done > 0 and (done > total / 20 or seconds > 30):  # sooner, it is far off
            line += f"  {timedelta(seconds=round(seconds / done * (total - step)))} left"
        return line

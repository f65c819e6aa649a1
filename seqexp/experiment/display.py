"""Show a run's progress and results. Text is shown as it is, never read as markup."""

from __future__ import annotations

import logging
import sys
import time
from collections.abc import Mapping
from datetime import timedelta
from typing import TYPE_CHECKING

from seqexp.base.messages import log
from seqexp.base.plain_text import number
from seqexp.training.loop import Loop, Report

if TYPE_CHECKING:
    from rich.progress import Progress

_PLAIN_LINE_SECONDS = 30


def show_metrics(metrics: Mapping[str, float]) -> None:
    """A table, with a row for each split."""
    table: dict[str, dict[str, float]] = {}
    for key, value in metrics.items():
        split, _, name = key.partition("/")
        if split in ("train", "valid", "test"):
            table.setdefault(name, {})[split] = value
    splits = [split for split in ("train", "valid", "test") if any(split in row for row in table.values())]
    width = max(map(len, table), default=0)
    lines = [" " * width + "".join(f"{split:>12}" for split in splits)]
    for name, row in table.items():
        lines.append(name.ljust(width) + "".join(f"{number(row[s]) if s in row else '':>12}" for s in splits))
    log.info("\n" + "\n".join(line.rstrip() for line in lines) + "\n")


class TrainingDisplay:
    """A progress bar on a terminal, a plain line now and then elsewhere, and a line for each epoch."""

    def __init__(self, loop: Loop) -> None:
        self.loop, self.shown = loop, time.monotonic()
        self.began = (time.monotonic(), loop.progress.step)
        self.bar: Progress | None = None

    def __enter__(self) -> TrainingDisplay:
        if sys.stdout.isatty() and log.isEnabledFor(logging.INFO):
            from rich.progress import BarColumn, Progress, TextColumn

            columns = BarColumn(bar_width=16), TextColumn("{task.description}", markup=False)
            self.bar = Progress(*columns, transient=True, refresh_per_second=2)
            self.task = self.bar.add_task("compiling", total=self.loop.last_step())
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.bar:
            self.bar.stop()

    def show(self, report: Report) -> None:
        at, headline = self.loop.progress, self.loop.objective.name
        if at.step == self.began[1] + 1:  # the first step's compilation says nothing of the time left
            self.began = (time.monotonic(), self.began[1])
        if report.ends_epoch or report.valid:
            valid = f"  valid {number(report.valid[headline])}" if report.valid else ""
            log.info(self._line(at.epoch + (not report.ends_epoch), valid))
        elif time.monotonic() - self.shown < (0.25 if self.bar else _PLAIN_LINE_SECONDS):
            return
        elif self.bar:
            self.bar.update(
                self.task, total=self.loop.last_step(), completed=at.step, description=self._line(at.epoch + 1)
            )
        else:
            log.info(self._line(at.epoch + 1))
        self.shown = time.monotonic()

    def _line(self, epoch: int, valid: str = "") -> str:
        loop, step, headline = self.loop, self.loop.progress.step, self.loop.objective.name
        line = f"epoch {epoch}/{loop.settings.epochs}  step {step:,}"
        if train := loop.train_metrics():
            line += f"  {headline} {number(train[headline])}"
        line += valid
        for speed in loop.speed().values():
            line += f"  {speed:,.0f} {loop.model.encoding.unit}/s"
        total, done = loop.last_step(), step - self.began[1] - 1
        if total and total > step and done > 0:
            line += f"  {timedelta(seconds=round((time.monotonic() - self.began[0]) / done * (total - step)))} left"
        return line

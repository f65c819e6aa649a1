"""The cutoffs of a backtest: where each series is forecast from, and what a model may have seen by then.

A table of origins has the columns `series` and `origin`, which are places in a `Panel` and steps, and `cutoff`.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from seqexp.base.plain_text import counted
from seqexp.data.dataset import Sequence
from seqexp.data.time.clock import Clock
from seqexp.data.time.timeline import read_time
from seqexp.errors import UserError
from seqexp.inference.own_series import Extent, moments
from seqexp.tasks.forecast.horizon import HorizonTask


@dataclass(frozen=True)
class Panel:
    """The series of a backtest, each with all that happened in it."""

    task: HorizonTask
    series: list[Sequence]

    @cached_property
    def moments(self) -> list[np.ndarray]:
        """The times of each series' steps, as numbers."""
        return list(map(moments, self.series))

    @cached_property
    def ends(self) -> list[int]:
        """Each one's last step that has a target."""
        return list(map(self.task.last_known_step, self.series))

    @cached_property
    def shares_times(self) -> bool:
        """Whether a cutoff is one time for all. It is not where each series counts its own steps, as in M3."""
        times = self.series[0].times
        if times is None or times.dtype.kind in "mM":
            return times is not None or len(self.series) == 1
        return len({own[0] for own in self.moments}) > 1 or len(set(self.ends)) == 1

    def latest(self, count: int) -> pd.DataFrame:
        """So many cutoffs, a horizon apart. The last one's horizon ends with the data."""
        backs = self.task.encoding.horizon * np.arange(count, 0, -1)
        lasts = [(own[end], end) for own, end in zip(self.moments, self.ends, strict=True)]
        longest = lasts.index(max(lasts)) if self.shares_times else int(np.argmax(self.ends))
        if not count or backs[0] > self.ends[longest]:
            raise UserError(
                f"cutoffs={count}: the series {self.series[longest].id} has {self.ends[longest] + 1:,} steps, and each "
                f"cutoff takes {self.task.encoding.horizon}. Give a count that leaves some, or a list of times."
            )
        if self.shares_times:
            return self._at_moments(self.moments[longest][self.ends[longest] - backs])
        rows = [(number, end - back, -back) for number, end in enumerate(self.ends) for back in backs if back <= end]
        return pd.DataFrame(rows, columns=["series", "origin", "cutoff"])

    def at_times(self, texts: list[str]) -> pd.DataFrame:
        """The cutoffs at these times."""
        if not texts:
            raise UserError("cutoffs=[] names no time. Give some, or a count, as in cutoffs=4.")
        like, tables = self.series[0], []
        for text in texts:
            time = np.array([read_time(text, like, "cutoffs")])
            tables.append(
                self._at_moments(time.astype(f"{time.dtype.kind}8[us]").view(int) if time.dtype.kind in "mM" else time)
            )
            if tables[-1].empty:
                first, last = self.shown(pd.Series(self.moments[0][[0, self.ends[0]]]))
                raise UserError(
                    f"cutoffs={text}: no series has steps both before and after that. "
                    f"The values of {like.id} run from {first} to {last}: choose a time among them."
                )
        return pd.concat(tables).sort_values("cutoff").drop_duplicates(["series", "origin"])

    def at_every_step(self) -> pd.DataFrame:
        """From the last step of each series' warm-up on, as a split is scored."""
        steps = [np.arange(max(one.warmup - 1, 0), end) for one, end in zip(self.series, self.ends, strict=True)]
        numbers = np.repeat(np.arange(len(steps)), list(map(len, steps)))
        return self.with_cutoffs(pd.DataFrame({"series": numbers, "origin": np.concatenate(steps)}))

    def with_cutoffs(self, origins: pd.DataFrame) -> pd.DataFrame:
        """Origins that were chosen series by series, each with its time, or else its distance from the series' end."""
        numbers, steps = origins["series"].to_numpy(), origins["origin"].to_numpy()
        if not self.shares_times:
            return origins.assign(cutoff=steps - np.array(self.ends)[numbers])
        offsets = np.cumsum([0, *map(len, self.moments)])
        return origins.assign(cutoff=np.concatenate(self.moments)[offsets[numbers] + steps])

    def _at_moments(self, cutoffs: np.ndarray) -> pd.DataFrame:
        rows = []
        for number, (own, end) in enumerate(zip(self.moments, self.ends, strict=True)):
            steps = np.searchsorted(own, cutoffs, "right") - 1
            rows += [(number, step, cutoff) for step, cutoff in zip(steps, cutoffs, strict=True) if 0 <= step < end]
        return pd.DataFrame(rows, columns=["series", "origin", "cutoff"])

    def steps_before(self, origins: pd.DataFrame) -> np.ndarray:
        """For each series: the steps that a model may learn from, if it is to forecast from all these origins."""
        if self.shares_times:
            earliest = origins["cutoff"].min()
            return np.array([np.searchsorted(own, earliest, "right") for own in self.moments])
        firsts = origins.groupby("series")["origin"].min()
        return firsts.reindex(range(len(self.series)), fill_value=-1).to_numpy() + 1

    def was_seen(self, origins: pd.DataFrame, extents: list[Extent], places: list[int | None]) -> bool:
        """Whether a run with these `extents` was fitted on anything after an origin. `places` are the series' there."""
        if all(place is None for place in places):
            return False
        if self.shares_times:  # what one series went through tells of the others
            return max(one.fitted for one in extents if one.fitted is not None) > origins["cutoff"].min()
        for place, own, steps in zip(places, self.moments, self.steps_before(origins), strict=True):
            fitted = None if place is None else extents[place].fitted
            if steps and fitted is not None and fitted > own[steps - 1]:
                return True
        return False

    def shown(self, cutoffs: pd.Series) -> np.ndarray:
        """Cutoffs as a person would write them."""
        like = self.series[0]
        if like.times is None or like.times.dtype.kind not in "mM":
            return cutoffs.to_numpy()
        distinct, places = np.unique(cutoffs, return_inverse=True)
        return (like.clock or Clock()).shown(distinct.astype(f"{like.times.dtype.kind}8[us]"))[places]

    def named(self, cutoff: float) -> str:
        """One cutoff, in a sentence."""
        if cutoff < 0 and not self.shares_times:
            return f"{counted(int(-cutoff), 'step')} before each series' end"
        return str(self.shown(pd.Series([cutoff]))[0])

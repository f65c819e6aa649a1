"""The points of a grid. One that tunes keys tries them with one seed, and gives the other seeds to each best alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from seqexp.comparison.groups import cost
from seqexp.config.settings import bare_key
from seqexp.errors import UserError
from seqexp.sweeps.space import Choices, Point, Space
from seqexp.sweeps.trial import Trial
from seqexp.tracking.records import Record


@dataclass(frozen=True)
class Grid:
    """Every combination of a space's values, but for the further seeds of those that lose the tuning."""

    space: Space
    tuned: tuple[str, ...]

    @classmethod
    def of(cls, space: Space, tune: Sequence[str]) -> Grid:
        """A key of `tune` that was given a single value is not tuned."""
        varied = set(map(bare_key, space.axes))
        fixed = {bare_key(override.partition("=")[0]) for override in space.fixed}
        for key in tune:
            if key in ("seed", "data.seed"):
                raise UserError(f"search.tune={key} would only pick the luckiest. Tune a setting, as in optim.lr.")
            if key not in varied | fixed:
                raise UserError(f"search.tune={key}: the sweep does not vary it. List its values, as in {key}=A,B,C.")
        return cls(space, tuple(key for key in tune if key in varied))

    def first(self) -> Iterator[Point]:
        """The points that depend on no result."""
        one_seed = {key: Choices(values[:1]) for key, values in self._seeds().items()}
        return replace(self.space, axes=self.space.axes | one_seed).grid()

    def repeats(self, ended: Iterable[tuple[Point, Record]]) -> Iterator[Point]:
        """Given the runs of the first points: the best for each value of the untuned keys, with each other seed."""
        scored = [(point, run) for point, run in ended if run.complete and run.score(run.objective) is not None]
        for key, values in self._seeds().items():
            for rival in dict.fromkeys(self._untuned(point) for point, _ in scored):
                own = [(point, run) for point, run in scored if self._untuned(point) == rival]
                best, _ = min(own, key=lambda tried: cost([tried[1]], tried[1].objective))
                yield from (best | {key: seed} for seed in values[1:])

    def total(self, first: Sequence[Trial]) -> int:
        """The number of trials, these first ones included."""
        rivals = len({self._untuned(trial.point) for trial in first})
        return len(first) + sum(rivals * (len(values) - 1) for values in self._seeds().values())

    def _seeds(self) -> dict[str, tuple[str, ...]]:
        """The axis of seeds, if there is one and keys are tuned."""
        axes = self.space.axes.items()
        return {
            key: axis.values
            for key, axis in axes
            if self.tuned and bare_key(key) == "seed" and isinstance(axis, Choices)
        }

    def _untuned(self, point: Point) -> tuple[str, ...]:
        return tuple(value for key, value in point.items() if bare_key(key) not in self.tuned)

"""A pass over the user's function, and the training stream that is made of such passes."""

from __future__ import annotations

import copy
import reprlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import chain, islice
from typing import Any

import numpy as np

from seqexp.base.messages import log
from seqexp.base.progress import tracked
from seqexp.data.dataset import Sequence, Stream
from seqexp.data.objects import ColumnOrder, is_frame, unmasked
from seqexp.data.sources.generator.gaps import Gaps
from seqexp.data.sources.generator.prefetch import InvalidItem, Job, Prefetcher
from seqexp.data.sources.generator.steps import Step, Widths, Yielded, gather, to_step
from seqexp.data.sources.numeric import Columns
from seqexp.errors import SourceFailed

MAX_EMPTY = 10_000
"""So many empty sequences in a row are taken for an endless stream of them."""


class Pass:
    """One call of the function. Whatever `sample` has read, `replay` yields again before it reads on."""

    def __init__(
        self, call: Callable[[], Any], owner: str, prefetcher: Prefetcher, buffer: int, widths: Widths
    ) -> None:
        self.owner, self.prefetcher, self.buffer, self.widths = owner, prefetcher, buffer, widths
        self.steps = self.opened = self.empty = self._empty_in_a_row = 0
        self.threaded = False
        """Whether a sequence is computed step by step in a thread, and so shares no state with the others."""
        self.taken: dict[int, list[Step]] = {}
        self.open: deque[tuple[int, Iterator[Step]]] = deque()
        # The next sequence is asked for only when a lane needs it: making one may touch state that others share.
        convert = partial(_sequence, order=widths.order)
        job = Job(lambda: _iterable(call(), "the function returned"), convert, lambda n: f"{owner}, sequence {n}")
        self.sequences = ((n, self._lane(n, steps)) for n, steps in enumerate(prefetcher.open(job, ahead=0)))

    def sample(self, total: int, lanes: int, limit: str) -> list[Sequence]:
        """The first `total` steps: a step from each of `lanes` sequences in turn, so that no endless one takes all.

        `limit` is the key that the progress bar names.
        """
        for _ in tracked(self._take(total, lanes), f"reading {self.owner}, up to {limit}", total - self.steps):
            pass
        return gather(self.taken, self.widths, {number for number, _ in self.open})

    def _take(self, total: int, lanes: int) -> Iterator[Step]:
        while self.steps < total:
            if len(self.open) < lanes:
                self.open.extend(islice(self.sequences, lanes - len(self.open)))
            if not self.open:
                break
            number, lane = self.open.popleft()
            steps = self.taken.setdefault(number, [])
            step = next(lane, None)
            if step is not None:
                steps.append(step)
                self.open.append((number, lane))
                yield step

    def replay(self) -> Iterator[Iterator[Step]]:
        """Yield every sequence from its first step."""
        rest = dict(self.open)
        for number in sorted(self.taken.keys() | rest.keys()):
            yield chain(self.taken.pop(number, ()), rest.get(number, ()))
        for _, lane in self.sequences:
            yield lane
        if self.opened == self.empty:
            raise SourceFailed(f"{self.owner} gave no step this epoch. Make new sequences each time it is called.")

    def close(self) -> None:
        """Stop pulling from the function."""
        self.prefetcher.close()
        self.open.clear()
        self.sequences.close()

    def _lane(self, number: int, sequence: Iterable[Any]) -> Iterator[Step]:
        self.opened += 1
        job = Job(lambda: sequence, to_step, lambda step: f"{self.owner}, sequence {number}, step {step}")
        if isinstance(sequence, np.ndarray | list | tuple):  # already in memory, so a thread would gain nothing
            return self._checked(job, job.items(), number)
        self.threaded = not self.prefetcher.in_turn
        return self._checked(job, self.prefetcher.open(job, self.buffer), number)

    def _checked(self, job: Job, steps: Iterator[Yielded], number: int) -> Iterator[Step]:
        """This runs as the steps are used, and so in an order that does not depend on timing."""
        index = -1
        for index, yielded in enumerate(steps):
            try:
                step = self.widths.checked(yielded)
            except InvalidItem as error:
                raise SourceFailed(f"{job.place(index)}: {error}") from None
            self.steps += 1
            yield step
        self._empty_in_a_row = self._empty_in_a_row + 1 if index < 0 else 0
        self.empty += index < 0
        if index < 0 and self.empty == 1 and not self.prefetcher.closed:
            log.warning(f"{self.owner}: sequence {number} is empty. It is skipped, as any other empty one will be.")
        if self._empty_in_a_row >= MAX_EMPTY:
            raise SourceFailed(f"{self.owner}: {MAX_EMPTY:,} sequences in a row were empty. Make them yield steps.")


def _iterable(item: Any, how: str) -> Any:
    if isinstance(item, str | bytes | dict) or not (isinstance(item, Iterable) or hasattr(type(item), "__getitem__")):
        raise InvalidItem(
            f"{how} {reprlib.repr(item)}. It must return an iterable of sequences, each an iterable of steps. "
            "For a single sequence, return [steps]."
        )
    return item


def _sequence(item: Any, order: ColumnOrder) -> Iterable[Any]:
    """A container is copied now, for the function may fill it again for the next sequence."""
    try:
        item = order.arranged(item)
    except ValueError as error:
        raise InvalidItem(str(error)) from None
    if is_frame(item):  # iterating it would give the names of its columns
        item = unmasked(item)
    if isinstance(item, np.generic | np.ndarray) and not item.ndim:
        item = item.item()
    if isinstance(item, np.ndarray | list | tuple):
        return copy.deepcopy(item)
    return _iterable(item, "the function gave")


class GeneratorStream(Stream):
    """Calls the function once an epoch. The first goes on with the first steps' own pass, which may not be repeatable.

    Args:
        begin: Calls the function for an epoch.
        first: The pass of epoch 0. Unless the function is `seeded`, that is as good as any other epoch's.
        head: Its first steps.
        columns: Those that the model reads.
        seeded: Whether the function is told the epoch, by its seed.
        running: Stops the reading of the held-out splits.
    """

    def __init__(
        self,
        begin: Callable[[int], Pass],
        first: Pass,
        head: list[Sequence],
        columns: Columns,
        seeded: bool,
        running: ExitStack,
    ) -> None:
        self.begin, self.columns, self.seeded, self.running = begin, columns, seeded, running
        self.current, self.unused = first, True
        self.labelled = head[0].labels is not None
        self.gaps = Gaps()

    def sequences(self, epoch: int, lanes: int) -> Iterator[Iterable[Any]]:
        """Begin an epoch, and stop the last one's pass."""
        if (epoch and self.seeded) or not self.unused:
            self.current.close()
            self.current = self.begin(epoch)
        self.unused = False
        return _Epoch(map(self._picked, self.current.replay()), self.current.close)

    def close(self) -> None:
        """Stop the passes that are under way, and warn if much of what training got was missing."""
        self.running.close()
        self.current.close()
        self.gaps.report()

    def _picked(self, steps: Iterator[Step]) -> Iterator[Any]:
        columns, blank = self.columns, np.full(self.current.widths.labels, np.nan)
        features = slice(None) if columns.features == list(range(columns.width)) else columns.features
        used = slice(None) if isinstance(features, slice) else [*columns.features, *(columns.labels or ())]
        for inputs, labels in steps:
            self.gaps.add(inputs[used], labels)
            if columns.labels:
                yield inputs[features], inputs[columns.labels]
            elif self.labelled:
                yield inputs[features], blank if labels is None else labels
            else:
                yield inputs[features]


class _Epoch(Iterator[Iterable[Any]]):
    """Not a generator, whose end would come when the last lane is handed out, long before that lane is read."""

    def __init__(self, sequences: Iterator[Iterable[Any]], close: Callable[[], None]) -> None:
        self.sequences, self.close = sequences, close

    def __next__(self) -> Iterable[Any]:
        return next(self.sequences)

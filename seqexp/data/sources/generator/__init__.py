"""`data=generator`: sequences that the user's function makes while the model trains."""

from __future__ import annotations

import copy
import inspect
import re
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from types import ModuleType
from typing import Annotated, Any

import numpy as np
from annotated_types import Gt, Le

from seqexp.base.bounds import Count, Whole
from seqexp.base.messages import log
from seqexp.data.dataset import SPLITS, Dataset, Pending, Sequence, Stream
from seqexp.data.encoding import Encoding
from seqexp.data.objects import ColumnOrder
from seqexp.data.sources.generator.functions import SHIPPED, anchored, load_function
from seqexp.data.sources.generator.prefetch import Prefetcher
from seqexp.data.sources.generator.steps import Widths
from seqexp.data.sources.generator.stream import GeneratorStream, Pass
from seqexp.data.sources.npy import Npy
from seqexp.data.sources.numeric import Numeric, check_alike
from seqexp.data.splits import named_splits
from seqexp.errors import UserError

Function = Callable[..., Any]
LONG = 10_000
"""The steps of a long sequence, and of the head in which classes are looked for when scaling is off."""
_FIRST_STEPS = 16
"""Of each lane of a held-out split. They are read before training, so that most mistakes show at once."""


@dataclass(frozen=True, kw_only=True)
class Generator(Numeric):
    """Trains on a function's sequences as it makes them. Validation and test data are read once, and kept.

    Args:
        train: The function that yields training sequences, as `module:function` or `file.py:function`.
        valid: The validation function. A generator is never split.
        test: The test function.
        args: Keyword arguments for the functions, as in `'{count:32}'`.
        workers: How many lanes may compute at once. null means all, and 0 disables threads.
        buffer: Time steps prefetched per lane. Keep it above `batching.window`.
        timeout: Seconds to wait for a step or sequence.
        fit_steps: Time steps used to fit the scaling and find the classes. 0 disables scaling.
        fit_lanes: Number of parallel sequences that supply those steps.
        max_steps: Maximum time steps read per split by `describe` and evaluation.
        classes: Classes that may be absent from the first steps.
    """

    args: dict[str, Any] | None = None
    workers: Whole | None = None
    buffer: Count = 512
    timeout: Annotated[float, Gt(0), Le(1e8)] = 60
    fit_steps: Whole = 10_000
    fit_lanes: Count = 32
    max_steps: Count = 100_000
    classes: list[str | int] | None = None

    def functions(self) -> dict[str, Function]:
        """The function of each split that is given."""
        files: dict[str, ModuleType] = {}
        return {name: load_function(path, f"data.{name}", files) for name, path in named_splits(self).items()}

    def read(self, task: str) -> Dataset:
        """Read the first training steps, and leave the rest as a stream.

        A held-out split whose sequences run in threads is left `pending`, and is read while the model trains. Any other
        may share state with training, such as NumPy's global random numbers, and so is read first.
        """
        functions = self.functions()
        order = ColumnOrder()
        notes: list[str] = []
        for name, function in functions.items():
            self._call(function, name, 0)  # a mistake in data.args is found before anything runs
        begin = partial(self._begin, functions["train"], "train", Widths(order))
        with ExitStack() as running:
            held, unfinished = {}, {}
            for name in filter(functions.__contains__, SPLITS[1:]):
                reading = self._begin(functions[name], name, Widths(order), 0)
                running.callback(reading.prefetcher.close)  # which another thread may do
                held[name] = self._read(reading, _FIRST_STEPS * self._lanes)
                if reading.open and reading.threaded and self.workers is None and reading.steps < self.max_steps:
                    unfinished[name] = reading
                else:
                    held[name] = self._finish(reading, notes.append)
            first = running.enter_context(closing(begin(0)))
            head = self._head(first)
            dataset = self._dataset({"train": head} | held, notes, order, unfinished)
            columns, seeded = self.columns(head[0]), "seed" in self._call(functions["train"], "train", 0).keywords
            for name, reading in unfinished.items():
                whole = _in_a_thread(partial(self._rest, name, reading, head))
                dataset.pending[name] = Pending(columns.pick(held[name]), whole)
            dataset.stream = GeneratorStream(begin, first, dataset.train, columns, seeded, running.pop_all())
        return dataset

    def survey(self, task: str) -> Dataset:
        """Sample every split, and leave nothing running."""
        notes: list[str] = []
        order = ColumnOrder()
        given = {
            name: self._finish(self._begin(function, name, Widths(order), 0), notes.append)
            for name, function in self.functions().items()
        }
        return replace(self._dataset(given, notes, order), stream=_Surveyed())

    def read_split(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Sample another function, or read an array file, with its targets."""
        return self._new(path, "data.test", encoding)

    def read_input(self, path: str, encoding: Encoding) -> list[Sequence]:
        """Sample another function, or read an array file. The targets may be absent."""
        return self._new(path, "input", encoding)

    def anchors(self) -> dict[str, Any]:
        """Name each split's function so that it is found from any folder."""
        return {key: anchored(name) for key, name in named_splits(self).items() if name}

    def foreign_code(self) -> list[str]:
        """Name the functions that do not ship with seqexp."""
        return sorted({name for name in named_splits(self).values() if name} - SHIPPED)

    def _new(self, path: str, key: str, encoding: Encoding) -> list[Sequence]:
        """From another function, or from an array file."""
        if re.search(r"\.np[yz](:|$)", path, re.IGNORECASE):
            arrays = Npy(features=self.features, target=self.target, target_role=self.target_role)
            return arrays.read_input(path, encoding) if key == "input" else arrays.read_split(path, encoding)
        widths = Widths(ColumnOrder.of(encoding.dialect))
        sequences = self._finish(self._begin(load_function(path, key, {}), "test", widths, 0), log.info)
        return self.as_trained(sequences, encoding, path, scored=key != "input")

    def _dataset(
        self, given: dict[str, list[Sequence]], notes: list[str], order: ColumnOrder, unfinished: Iterable[str] = ()
    ) -> Dataset:
        """The `unfinished` splits are left out. Their first steps may lack a target, so only their width counts."""
        whole = {name: sequences for name, sequences in given.items() if name not in unfinished}
        check_alike(given, self.target_role, has_target=True)
        check_alike(whole, self.target_role, self.target is not None)
        columns = self.columns(given["train"][0])
        fields: dict[str, Any] = columns.naming() | {name: columns.pick(sequences) for name, sequences in whole.items()}
        fields |= {"classes": tuple(self.classes or ()), "dialect": order.dialect}
        return Dataset(**fields, scale=self.fit_steps > 0, notes=notes)

    def _head(self, first: Pass) -> list[Sequence]:
        """With scaling off one step shows the widths, unless targets or classes have yet to be found."""
        head = first.sample(self.fit_steps or 1, self.fit_lanes, f"data.fit_steps={self.fit_steps}")
        if not head or self.target_role in ("future", "series"):
            return head
        labels = head[0].labels
        discrete = labels is not None and labels.dtype.kind != "f"
        classes = self.target_role == "class" or (self.target_role == "auto" and discrete)
        if not self.fit_steps and ((labels is None and first.widths.paired) or (classes and not self.classes)):
            head = first.sample(LONG, self.fit_lanes, f"{LONG:,} steps")
        if head[0].labels is None and first.widths.paired and self.target is None:
            raise UserError(
                f"data.train: each of the first {first.steps:,} steps has the target None, so the kind of target is "
                "not known. Raise data.fit_steps, or yield the target at every step and set task.scored=last."
            )
        return head

    @property
    def _lanes(self) -> int:
        """Those of a split that is kept: few enough for long sequences to end, and enough for variety."""
        return min(max(self.max_steps // LONG, 8), 64)

    def _read(self, reading: Pass, steps: int) -> list[Sequence]:
        return reading.sample(min(steps, self.max_steps), self._lanes, f"data.max_steps={self.max_steps}")

    def _finish(self, reading: Pass, note: Callable[[str], None]) -> list[Sequence]:
        """All of a split, or its first `max_steps`."""
        with closing(reading):
            sequences = self._read(reading, self.max_steps)
        if reading.steps == self.max_steps:
            note(
                f"{reading.owner} was read as far as data.max_steps={self.max_steps:,}, "
                f"where {sum(sequence.unfinished for sequence in sequences):,} of its sequences were unfinished."
            )
        if reading.empty:
            note(f"Skipped {reading.empty:,} empty sequences of {reading.owner}.")
        return sequences

    def _rest(self, split: str, reading: Pass, head: list[Sequence]) -> list[Sequence]:
        """A pending split, with the columns of the training data's `head`."""
        sequences = self._finish(reading, log.info)
        check_alike({"train": head, split: sequences}, self.target_role, self.target is not None)
        return self.columns(head[0]).pick(sequences)

    def _begin(self, function: Function, split: str, widths: Widths, epoch: int) -> Pass:
        call = self._call(function, split, epoch)
        return Pass(call, f"data.{split}", Prefetcher(self.workers, self.timeout), self.buffer, widths)

    def _call(self, function: Function, split: str, epoch: int) -> partial[Any]:
        arguments = copy.deepcopy(self.args or {})
        try:
            signature = inspect.signature(function)
        except ValueError:  # some functions written in C have none
            return partial(function, **arguments)
        if "seed" in signature.parameters:
            state = np.random.SeedSequence([self.seed, SPLITS.index(split), epoch]).generate_state(1)
            arguments.setdefault("seed", int(state[0]) >> 1)  # 31 bits suit every library
        try:
            signature.bind(**arguments)
        except TypeError as error:
            raise UserError(
                f"data.args does not fit the function of data.{split}, which takes {signature}: {error}. "
                "Give its arguments as data.args='{name:value}'."
            ) from None
        return partial(function, **arguments)


class _Surveyed(Stream):
    """Marks a sample as a generator's, which training's checks treat unlike a file."""

    def sequences(self, epoch: int, lanes: int) -> Iterator[Iterable[Any]]:
        raise RuntimeError("A survey is not trained on. Use read.")

    def close(self) -> None:
        """Nothing is running."""


def _in_a_thread(read: Callable[[], list[Sequence]]) -> Future[list[Sequence]]:
    """An executor's thread would keep the process alive for as long as a generator stalls."""
    future: Future[list[Sequence]] = Future()

    def work() -> None:
        try:
            future.set_result(read())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, name="seqexp-held-out", daemon=True).start()
    return future

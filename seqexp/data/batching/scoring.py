"""The windows in which sequences are scored. Their cost follows the real steps, and their shapes are few."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from seqexp.data.batching.lanes import run_edges
from seqexp.data.batching.layout import Layout, power_of_two
from seqexp.data.batching.readers import Steps
from seqexp.data.window import Window

_WINDOWS_A_SHAPE = 32
"""Compiling for a new shape takes at least as long as so many windows."""
_SMALL = 4096
"""A small input is padded to at most so many steps in all lanes. So a server's varied requests share a few shapes."""


class _Stage(NamedTuple):
    """The steps from `start` to `stop` of a group of sequences, in which only its first `lanes` are run."""

    group: range
    lanes: int
    start: int
    stop: int


def scoring_windows(steps: list[Steps], horizon: int, size: int, cuts: int, whole: bool, rows: int) -> Iterator[Window]:
    """Sequences in lockstep, the longest first. No result depends on `size` or `rows`.

    A sequence starts at a window's first step, and keeps its lane. The last lanes are dropped once they have ended, so
    a window may have fewer lanes than the one before it. It has more only where all of them start anew.

    Args:
        steps: The sequences.
        horizon: As for `lockstep`.
        size: The most lanes.
        cuts: A single sequence is cut into so many runs, which does change the result.
        whole: No sequence is cut at all, into runs or into windows.
        rows: A window has about so many steps in all its lanes.
    """
    if len(steps) == 1 and cuts > 1 and not whole:
        edges = run_edges(len(steps[0].inputs), cuts).tolist()
        steps = [steps[0].part(begin, end, horizon) for begin, end in pairwise(edges)]
        size = cuts
    steps = sorted((each for each in steps if len(each.inputs)), key=lambda each: -len(each.inputs))
    lengths = [len(each.inputs) for each in steps]
    if shape := _small_shape(lengths, size):
        length, lanes = shape
        layout = _layout(_Stage(range(len(steps)), lanes, 0, lengths[0]), lengths)
        length = length if whole else min(length, max(rows // lanes, 32))
        for start in range(0, lengths[0], length):
            yield layout.gather(steps, start, start + length, horizon)
        return
    size = min(size, power_of_two(len(steps)))
    least_saving = max(_WINDOWS_A_SHAPE * rows, sum(lengths) // 10)
    if whole:
        for stage in _whole_stages(lengths, size, least_saving):
            yield _layout(stage, lengths).gather(steps, 0, stage.stop, horizon)
        return
    stages = list(_narrowing_stages(lengths, size, least_saving))
    window_lengths = _window_lengths(stages, rows)
    done = 0
    for stage in stages:
        layout, length = _layout(stage, lengths), window_lengths[stage.lanes]
        if stage.start == 0:
            done = 0
        while done < stage.stop:
            yield layout.gather(steps, done, done + length, horizon)
            done += length


def _small_shape(lengths: list[int], size: int) -> tuple[int, int] | None:
    """The least of a few [T,B] that holds all the sequences, if they are small."""
    for lanes in (1, min(8, size), min(32, size)):
        for length in (32, 128, 512, 2048):
            if 0 < len(lengths) <= lanes and lengths[0] <= length and lanes * length <= _SMALL:
                return length, lanes
    return None


def _narrowing_stages(lengths: list[int], size: int, least_saving: int) -> Iterator[_Stage]:
    """Each group goes on in a power of two of lanes, wherever that saves more steps than `least_saving`."""
    narrower = [1 << power for power in reversed(range((size - 1).bit_length()))]
    for first in range(0, len(lengths), size):
        group = range(first, min(first + size, len(lengths)))
        ends = lengths[first : group.stop] + [0] * (size - len(group))
        lanes, start = size, 0
        for fewer in narrower:
            needed_for = ends[fewer // 2] - ends[fewer]  # the steps at which so many lanes are enough, and half are not
            if (lanes - fewer) * needed_for > least_saving:
                if ends[fewer] > start:
                    yield _Stage(group, lanes, start, ends[fewer])
                lanes, start = fewer, ends[fewer]
        yield _Stage(group, lanes, start, ends[0])


def _window_lengths(stages: list[_Stage], rows: int) -> dict[int, int]:
    """One for each count of lanes: the longest of about `rows` steps that at most doubles the stages' steps."""
    durations = defaultdict(list)
    for stage in stages:
        durations[stage.lanes].append(stage.stop - stage.start)
    found = {}
    for lanes, steps in durations.items():
        length = min(power_of_two(max(steps)), max(rows // lanes, 32))
        while np.ceil(np.divide(steps, length)).sum() * length > 2 * sum(steps):
            length //= 2
        found[lanes] = length
    return found


def _whole_stages(lengths: list[int], size: int, least_saving: int) -> Iterator[_Stage]:
    """Each is one window. A few sequences that are much longer than the next ones get a narrow one to themselves."""
    first = 0
    while first < len(lengths):
        length = power_of_two(lengths[first])
        lanes = power_of_two(sum(2 * other > length for other in lengths[first : first + size]))
        if (size - lanes) * length <= least_saving:
            lanes = size
        yield _Stage(range(first, min(first + lanes, len(lengths))), lanes, 0, length)
        first += lanes


def _layout(stage: _Stage, lengths: list[int]) -> Layout:
    sequences = stage.group[: stage.lanes]
    zeros = np.zeros(len(sequences), int)
    return Layout(
        size=stage.lanes,
        sequence=np.array(sequences),
        offset=zeros,
        length=np.array(lengths[sequences.start : sequences.stop]),
        lane=np.arange(len(sequences)),
        row=zeros,
        groups=[range(lengths[sequences.start])],
    )

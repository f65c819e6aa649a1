"""A live simulation: `python -m seqexp.train +exp=stream`."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np


def sequences(seed: int, count: int = 64, longest: int = 400) -> Iterator[Iterator[list[float]]]:
    """`count` springs, each watched for up to `longest` steps."""
    rng = np.random.default_rng(seed)
    for _ in range(count):
        # Each gets random numbers of its own, so the order in which lanes are pulled changes nothing.
        yield spring(rng.spawn(1)[0], int(rng.integers(longest // 2, longest, endpoint=True)))


def spring(rng: np.random.Generator, steps: int) -> Iterator[list[float]]:
    """A mass on a hardening spring of unknown stiffness. A step is its position, and the force about to act."""
    stiffness = rng.uniform(0.5, 4.0)
    position, speed, force = rng.normal(), 0.0, 0.0
    for _ in range(steps):
        force = 0.8 * force + rng.normal(0, 0.5)
        yield [position, force]
        for _ in range(4):
            speed += 0.1 * (force - stiffness * position - position**3 - 0.1 * speed)
            position += 0.1 * speed

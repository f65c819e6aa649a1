"""`pool=profile`: a sequence's mean gates, beside how its units move together.

Mean gates mostly tell a series' level and amplitude. The correlations between units tell its dynamics, but not
whether it jumps or drifts: those can have the same spectrum. How evenly the units change tells that.
"""

from __future__ import annotations

from collections import defaultdict

import numpy as np

from seqexp.inference.activations import Activations

MAX_UNITS = 32
"""The state of a wider layer is projected onto so many random directions, which bounds the memory."""
_SETTLING_STEPS, _SETTLING_FRACTION = 16, 0.2
"""The smaller of these is left out at a sequence's start, where the state only moves away from zero."""
_STILL = 1e-4
"""A unit whose standard deviation is far below this correlates with nothing."""
_NOISE_FLOOR = 0.05
"""Added to a correlation matrix's eigenvalues before their logarithm."""
_EVENNESS_SPREAD = 0.2
"""Evenness counts in full only if it varies this much between sequences. Where all are alike, it is only noise."""


class _Moments:
    """Of rows that come in parts."""

    def __init__(self) -> None:
        self.count = 0
        self.sums_U: np.ndarray | float = 0.0
        self.magnitudes_U: np.ndarray | float = 0.0
        self.products_UU: np.ndarray | float = 0.0

    def add(self, rows_TU: np.ndarray) -> None:
        self.count += len(rows_TU)
        self.sums_U += rows_TU.sum(axis=0)
        self.magnitudes_U += np.abs(rows_TU).sum(axis=0)
        self.products_UU += rows_TU.T @ rows_TU

    def log_correlations(self) -> np.ndarray:
        """The upper triangle of the correlation matrix's logarithm, in which weak modes count beside the strongest."""
        count = max(self.count, 1)
        covariance_UU = self.products_UU / count - np.outer(self.sums_U, self.sums_U) / count**2
        deviation_U = np.sqrt(np.abs(covariance_UU.diagonal()) + _STILL**2)
        values_U, vectors_UU = np.linalg.eigh(covariance_UU / np.outer(deviation_U, deviation_U))
        logarithm_UU = (vectors_UU * np.log(np.maximum(values_U, 0) + _NOISE_FLOOR)) @ vectors_UU.T
        return logarithm_UU[np.triu_indices(len(values_U))]

    def log_evenness(self) -> np.ndarray:
        """Of each column, the mean magnitude over the root mean square (Geary's ratio). Rare large values lower it."""
        count = max(self.count, 1)
        rms_U = np.sqrt(np.diagonal(np.atleast_2d(self.products_UU)) / count)
        return np.log((self.magnitudes_U / count + _STILL) / (rms_U + _STILL))


class _Running:
    """The sums of a sequence that has begun and not ended."""

    def __init__(self) -> None:
        self.steps = 0
        self.latest_1U: np.ndarray | None = None
        self.states, self.changes = _Moments(), _Moments()

    def add(self, states_TU: np.ndarray, settling: int) -> None:
        settled_TU = states_TU[max(settling - self.steps, 0) :]
        self.steps += len(states_TU)
        if len(settled_TU):
            joined_TU = settled_TU if self.latest_1U is None else np.vstack([self.latest_1U, settled_TU])
            self.states.add(settled_TU)
            self.changes.add(np.diff(joined_TU, axis=0))
            self.latest_1U = settled_TU[-1:].copy()


class Profiles:
    """For each sequence, the correlations between a layer's units and between their changes, and how even those are.

    Args:
        state: The name under which the units are captured, such as `layer0/hidden`.
        size: How many units there are.
        lengths: Each sequence's steps, without those that only warm the state.
    """

    def __init__(self, state: str, size: int, lengths: np.ndarray) -> None:
        self.state, self.lengths = state, lengths
        wide = size > MAX_UNITS
        self._directions_HU = np.random.default_rng(0).normal(size=(size, MAX_UNITS)) if wide else np.eye(size)
        self._of_states = np.zeros((len(lengths), _pairs(size)), np.float32)
        self._of_changes = np.zeros_like(self._of_states)
        self._evenness = np.zeros((len(lengths), min(size, MAX_UNITS)), np.float32)
        self._running: dict[int, _Running] = defaultdict(_Running)

    @staticmethod
    def bytes_a_sequence(size: int) -> int:
        return 4 * (2 * _pairs(size) + min(size, MAX_UNITS))

    def add(self, seen: Activations) -> None:
        """Count in one window."""
        lanes, steps = np.nonzero(seen.own.T)  # lane by lane, so that a sequence's steps lie together
        numbers = seen.window.sequence[steps, lanes]
        # A state that overflows is reported by way of the mean gates.
        states_NU = np.nan_to_num(seen.gates[self.state][steps, lanes]) @ self._directions_HU
        firsts = np.flatnonzero(np.diff(numbers, prepend=-1))
        for number, states_TU in zip(numbers[firsts].tolist(), np.split(states_NU, firsts)[1:], strict=True):
            length, running = self.lengths[number], self._running[number]
            running.add(states_TU, min(int(_SETTLING_FRACTION * length), _SETTLING_STEPS))
            if running.steps == length:
                self._of_states[number] = running.states.log_correlations()
                self._of_changes[number] = running.changes.log_correlations()
                self._evenness[number] = running.changes.log_evenness()
                del self._running[number]

    def points(self, mean_gates_NG: np.ndarray) -> np.ndarray:
        """[N,D]: the mean gates, both sets of correlations and the evenness, each with a total variance up to 1."""
        parts = [_standardised(part) for part in (mean_gates_NG, self._of_states, self._of_changes)]
        return np.hstack([*parts, _standardised(self._evenness, _EVENNESS_SPREAD * self._evenness.shape[1] ** 0.5)])


def _pairs(size: int) -> int:
    units = min(size, MAX_UNITS)
    return units * (units + 1) // 2


def _standardised(part_ND: np.ndarray, least_spread: float = _STILL) -> np.ndarray:
    centred_ND = part_ND - part_ND.mean(axis=0)
    spread = float(np.linalg.norm(centred_ND)) / len(part_ND) ** 0.5
    return centred_ND / max(spread, least_spread)  # noise is not blown up

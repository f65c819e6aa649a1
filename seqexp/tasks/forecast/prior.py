"""The prior of simulated series: a level, a trend, seasons and noise, each of a size that is drawn over decades.

It knows the data's seasons, and no more. Every function draws N series of T steps at once.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Prior:
    """Draws `count` series of so many `steps`. Their level is near 1."""

    rng: np.random.Generator
    count: int
    steps: int

    def series(self, seasons: Sequence[int], sparse_N1: np.ndarray, signed_N1: np.ndarray) -> np.ndarray:
        """[N,T]. The `sparse` ones are counts or have zeros, and only the `signed` ones go below 0."""
        changes_NT = self._changes(seasons)
        additive_NT = np.maximum(1 + changes_NT / np.maximum(-1.1 * changes_NT.min(1, keepdims=True), 1), 0)
        positive_NT = np.where(self._chance(0.5), np.exp(changes_NT), additive_NT) * self._launch()
        with_zeros_NT = np.where(self._chance(0.75), self._counts(positive_NT), self._cut_off(positive_NT))
        around_zero_NT = changes_NT / changes_NT.std(1, keepdims=True) + self.rng.normal(size=(self.count, 1))
        values_NT = np.where(signed_N1, around_zero_NT, np.where(sparse_N1, with_zeros_NT, positive_NT))
        missing_NT = self.rng.random(values_NT.shape) < self._size(0.01, 0.3, present=0.05)
        return np.where(missing_NT, np.nan, values_NT)

    def _changes(self, seasons: Sequence[int]) -> np.ndarray:
        """[N,T]: the sum of all components, as a fraction of the level."""
        noise_N1 = self._size(0.003, 0.3)
        stays_N1 = np.where(self._chance(0.5), 1.0, self._uniform(0.8, 1))
        volatility_NT = np.exp(self._walk() * self._size(0.2, 1.5, present=0.5))
        errors_NT, level_NT, slope_NT = _autoregression(
            np.stack([self._shocks(), self._shocks(), self._shocks()]) * volatility_NT,
            np.stack([self._uniform(-0.2, 0.6), stays_N1, self._uniform(0.7, 0.99)]),
        )
        jumps_NT = self._breaks(0.5) * self._size(2, 8)
        total_NT = errors_NT + level_NT * self._size(0.03, 3, present=0.9)
        total_NT += np.cumsum(slope_NT * self._size(0.003, 0.2, present=0.5) + jumps_NT, axis=1)
        for number, season in enumerate(seasons):
            total_NT += self._season(season) * self._size(0.2, 10, present=0.5 if number else 0.75)
        total_NT += self._cycle() * self._size(0.3, 10, present=0.1)
        growth_NT = self.rng.normal(size=(self.count, 1)) + np.cumsum(self._breaks(1.5), axis=1) * self._chance(0.7)
        total_NT = noise_N1 * total_NT + np.cumsum(growth_NT, axis=1) / self.steps * self._size(0.03, 1, present=0.7)
        total_NT -= total_NT.mean(1, keepdims=True)
        return total_NT / np.maximum(np.abs(total_NT).max(1, keepdims=True) / 3, 1)

    def _season(self, season: int) -> np.ndarray:
        """[N,T]: a smooth or a jagged pattern, at times with one sharp peak. It drifts from cycle to cycle."""
        cycles, harmonics = self.steps // season + 1, np.arange(1, season // 2 + 1)
        spectra_NCH = self.rng.normal(size=(self.count, cycles, len(harmonics), 2)) @ np.array([1, 1j])
        spectra_NCH *= (harmonics ** -self._uniform(0, 2))[:, None]
        patterns_NCS = np.fft.irfft(np.pad(spectra_NCH, ((0, 0), (0, 0), (1, 0))), season)
        patterns_NCS /= patterns_NCS.std((1, 2), keepdims=True)
        patterns_NCS[:, 1:] *= self._size(0.01, 0.3)[:, None]
        is_peak_NS = np.arange(season) == self.rng.integers(season, size=(self.count, 1))
        patterns_NCS[:, 0] += is_peak_NS * self._size(2, 8, present=0.25) * np.where(self._chance(0.7), 1, -1)
        return np.cumsum(patterns_NCS, axis=1).reshape(self.count, -1)[:, : self.steps]

    def _cycle(self) -> np.ndarray:
        """[N,T]: a wave of a period that the calendar does not know, whose phase wanders."""
        turns_NT = np.cumsum((1 + self._normal() * self._size(0.03, 1)) / self._size(3, self.steps), axis=1)
        return np.sin(2 * np.pi * (turns_NT + self._uniform(0, 1)))

    def _launch(self) -> np.ndarray:
        """[N,T]: 1, but for some series that begin below or above their level, and settle there."""
        first_N1 = np.where(self._chance(0.1), self._size(0.1, 3), 1.0)
        return 1 + (first_N1 - 1) * np.exp(-np.arange(self.steps) / self._size(2, self.steps / 4))

    def _counts(self, positive_NT: np.ndarray) -> np.ndarray:
        """[N,T]: negative binomial, and for some series 0 at many steps besides. Each is divided by its rate."""
        rate_N1, shape_N1 = self._size(0.1, 50), self._size(1, 100)
        counts_NT = self.rng.poisson(self.rng.gamma(shape_N1, positive_NT * rate_N1 / shape_N1))
        occurs_N1 = np.where(self._chance(0.3), self._uniform(0.1, 1), 1.0)
        return counts_NT * (self.rng.random(counts_NT.shape) < occurs_N1) / (rate_N1 * occurs_N1)

    def _cut_off(self, positive_NT: np.ndarray) -> np.ndarray:
        """[N,T]: what lies above a threshold, as sunshine or rain does."""
        spread_N1 = positive_NT.std(1, keepdims=True)
        return np.maximum((positive_NT - positive_NT.mean(1, keepdims=True)) / spread_N1 + self._uniform(-0.5, 1), 0)

    def _breaks(self, usual: float) -> np.ndarray:
        """[N,T]: 0, but at about so many steps of a series."""
        return (self.rng.random((self.count, self.steps)) < usual / self.steps) * self._normal()

    def _walk(self) -> np.ndarray:
        """[N,T]: a random walk, which moves by about 1 in all."""
        return np.cumsum(self._normal(), axis=1) / self.steps**0.5

    def _shocks(self) -> np.ndarray:
        return self.rng.standard_t(self._size(3, 30), (self.count, self.steps))

    def _normal(self) -> np.ndarray:
        return self.rng.normal(size=(self.count, self.steps))

    # Each of these is [N,1]: a number for each series

    def _uniform(self, low: float, high: float) -> np.ndarray:
        return self.rng.uniform(low, high, (self.count, 1))

    def _chance(self, probability: float) -> np.ndarray:
        return self._uniform(0, 1) < probability

    def _size(self, low: float, high: float, present: float = 1.0) -> np.ndarray:
        """Log-uniform with the probability `present`, and otherwise 0."""
        return np.exp(self._uniform(np.log(low), np.log(high))) * self._chance(present)


def _autoregression(shocks_PNT: np.ndarray, coefficients_PN1: np.ndarray) -> np.ndarray:
    """P processes of the first order, for each series."""
    values_TPN = np.moveaxis(shocks_PNT, -1, 0).copy()
    for step in range(1, len(values_TPN)):
        values_TPN[step] += coefficients_PN1[..., 0] * values_TPN[step - 1]
    return np.moveaxis(values_TPN, 0, -1)

"""Cluster sequences by k-means, and score the clusters."""

from __future__ import annotations

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np

from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.labels import Label, plain_label
from seqexp.data.scaling import Scale

NO_STRUCTURE, WEAK_STRUCTURE = 0.25, 0.5
"""A silhouette up to these is commonly read as no structure, and as a weak one that may be artificial."""
MAX_CLUSTERS = 16
_SAMPLE = 2_000
"""The silhouette costs the square of the sequences, so beyond this many it is taken on a sample."""


@dataclass(frozen=True)
class Clustering:
    assignments: np.ndarray
    """Each sequence's cluster. The largest is 0."""
    silhouette: float | None

    @property
    def count(self) -> int:
        return int(self.assignments.max()) + 1


def cluster(points_ND: np.ndarray, count: int | None, seed: int) -> Clustering:
    """Into `count` clusters, or into as many as give the best silhouette."""
    from sklearn.metrics import pairwise_distances, silhouette_score

    sample = np.sort(np.random.default_rng(seed).permutation(len(points_ND))[:_SAMPLE])
    distances = pairwise_distances(points_ND[sample])

    def silhouette(assignments: np.ndarray) -> float | None:
        defined = 1 < len(np.unique(assignments)) < len(assignments)
        return float(silhouette_score(distances, assignments, metric="precomputed")) if defined else None

    if count is None:
        counts = range(2, min(MAX_CLUSTERS, len(sample) - 1) + 1)
        scores = {count: silhouette(_k_means(points_ND[sample], count, seed, starts=3)) for count in counts}
        count = max((count for count in counts if scores[count] is not None), key=lambda k: scores[k] or 0, default=1)
    assignments = _k_means(points_ND, count, seed)
    return Clustering(assignments, silhouette(assignments[sample]))


def _k_means(points_ND: np.ndarray, count: int, seed: int, starts: int = 10) -> np.ndarray:
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # fewer different points than clusters, which `count` shows
        assignments = KMeans(count, n_init=starts, random_state=seed % 2**32).fit_predict(points_ND)
    return np.argsort(np.argsort(-np.bincount(assignments), kind="stable"))[assignments]


def adjusted_rand_index(labels: list[Label | None], assignments: np.ndarray) -> float:
    """Over the sequences that have a label."""
    from sklearn.metrics import adjusted_rand_score

    known = [index for index, label in enumerate(labels) if label is not None]
    return float(adjusted_rand_score([str(labels[index]) for index in known], assignments[known]))


def raw_summaries(sequences: list[Sequence], scale: Scale) -> np.ndarray:
    """[N,2F]: each sequence's mean and standard deviation, in the units that the model reads. It needs no model."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # a column with no value counts as the training mean
        steps = (sequence.values[sequence.warmup :] for sequence in sequences)
        pairs = np.array([(np.nanmean(values, 0, float), np.nanstd(values, 0, float)) for values in steps])
    return np.nan_to_num(np.hstack([pairs[:, 0] - scale.mean, pairs[:, 1]]) / np.tile(scale.deviation, 2))


def sequence_labels(sequences: list[Sequence], encoding: Encoding) -> list[Label | None]:
    """Each sequence's last known label. The values that a run forecasts are none, nor are several columns."""
    if encoding.horizon and encoding.target_features is None:
        return [None] * len(sequences)

    def last(labels: Any) -> Label | None:
        known = map(plain_label, () if labels is None or labels.shape[1] > 1 else labels[::-1, 0])
        return next((label for label in known if label is not None), None)

    return [last(sequence.labels) for sequence in sequences]


def are_classes(labels: list[Label | None], encoding: Encoding) -> bool:
    known = [label for label in labels if label is not None]
    regressed = encoding.predicts == "numbers" and not encoding.horizon
    return bool(known) and not regressed and not any(isinstance(label, float) for label in known)


def pca_projection(points_ND: np.ndarray) -> tuple[np.ndarray, list[float]]:
    """[N,2] on the first two principal components, and the fraction of the variance that each holds."""
    from sklearn.decomposition import PCA

    projected = np.zeros((len(points_ND), 2))
    variances = np.zeros(2)
    count = min(2, *points_ND.shape)
    if np.ptp(points_ND, axis=0).any():
        pca = PCA(count, random_state=0)
        projected[:, :count], variances[:count] = pca.fit_transform(points_ND), pca.explained_variance_ratio_
    return projected, variances.tolist()

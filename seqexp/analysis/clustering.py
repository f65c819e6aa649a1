"""Cluster sequences at every likely count, score each clustering, and choose among them."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from seqexp.analysis.spectral import NeighbourGraph
from seqexp.data.dataset import Sequence
from seqexp.data.encoding import Encoding
from seqexp.data.labels import Label, plain_label
from seqexp.data.limits import check_fits
from seqexp.data.scaling import Scale
from seqexp.data.sources.labelled.sentences import Sentence
from seqexp.training.metrics import Metrics

MAX_CLUSTERS = 16
MAX_ALTERNATIVES = 4
SAMPLE = 1_000
"""The graph costs the square of its points. Beyond this many it is of a sample, and the others join their nearest."""
_RESAMPLES, _RESAMPLED_FRACTION = 8, 0.7
_MAX_CONDUCTANCE = 0.01
"""Of separate clusters, none has more of its edge weight leading out of it."""
_MIN_GAP = 0.8
"""Between separate clusters, no gap is narrower than this, in radii. A long group has narrow gaps by chance."""
_TOUCHING_DISCOUNT = 0.75
"""So much of its silhouette counts for a clustering that is not separate: halving a long group often raises it."""
_STABILITY_MARGIN = 0.1
"""A count is stable if it is within this of the most stable one."""
_SILHOUETTE_FRACTION = 0.9
"""A count with this much of the chosen one's silhouette fits about as well."""
_BINS = 256
"""A text is summarised by how its token ids fall into so many."""


@dataclass(frozen=True)
class Clustering:
    """The sequences in one count of clusters. A single cluster has no scores."""

    assignments: np.ndarray
    """Each sequence's cluster. The largest is 0."""
    silhouette: float = np.nan
    stability: float = np.nan
    """The mean adjusted Rand index with the clusters of random parts of the sequences."""
    separate: bool = False
    """A gap lies around every cluster."""
    agreement: Metrics = field(default_factory=dict)
    """With the labels."""

    @property
    def count(self) -> int:
        return int(self.assignments.max()) + 1

    @property
    def metrics(self) -> Metrics:
        scores = {"clusters/silhouette": self.silhouette, "clusters/stability": self.stability}
        defined = {name: score for name, score in scores.items() if not np.isnan(score)}
        return {"clusters/count": self.count} | defined | self.agreement


class Clusterer:
    """Clusters one set of points, into any count up to `MAX_CLUSTERS` or `asked`."""

    def __init__(self, points_ND: np.ndarray, asked: int | None, seed: int) -> None:
        from sklearn.metrics import pairwise_distances, pairwise_distances_argmin

        self._asked, self._rng = asked, np.random.default_rng(seed)
        drawn = np.sort(self._rng.permutation(len(points_ND))[: max(SAMPLE, 2 * (asked or 0))])
        check_fits(64 * len(drawn) ** 2, f"A graph of {len(drawn):,} sequences", "Ask for fewer with clusters=.")
        # Copies of a point would be each other's only neighbours, and so pass for a group.
        nodes = np.array(list({points_ND[index].tobytes(): index for index in drawn}.values()))
        nodes_ND = points_ND[nodes].astype(np.float64)
        blocks = np.split(points_ND, range(SAMPLE, len(points_ND), SAMPLE))
        self._nearest = np.concatenate([pairwise_distances_argmin(block.astype(float), nodes_ND) for block in blocks])
        self._drawn = self._nearest[drawn]
        self._distances_NN = pairwise_distances(nodes_ND)
        self._most = max(MAX_CLUSTERS, asked or 0)
        self._graph = NeighbourGraph(self._distances_NN, self._most) if len(nodes) > 1 else None

    def assignments(self, count: int) -> np.ndarray:
        """Each point's cluster, with the largest as 0. There are no more clusters than different points."""
        if not self._graph:
            return np.zeros_like(self._nearest)
        return _by_size(self._graph.partition(count)[self._nearest])

    def scored(self) -> dict[int, Clustering]:
        """The clustering at each count that the points allow, and at the one that was asked for."""
        from sklearn.metrics import adjusted_rand_score, silhouette_score

        graph, size = self._graph, len(self._distances_NN)
        if not graph:
            return {}
        # A count near that of the points is stable only because it leaves each of them alone.
        counts = set(range(2, min(MAX_CLUSTERS, size, max(len(self._drawn) // 3, 2), len(self._drawn) - 1) + 1))
        if self._asked and self._asked > 1:
            counts.add(self._asked)
        kept = max(round(_RESAMPLED_FRACTION * size), 2)
        parts = [self._rng.permutation(size)[:kept] for _ in range(_RESAMPLES)]
        resampled = [(part, NeighbourGraph(self._distances_NN[np.ix_(part, part)], self._most)) for part in parts]
        with_copies_NN = self._distances_NN[np.ix_(self._drawn, self._drawn)]
        clusterings = {}
        for count in sorted(counts):
            found = graph.partition(count)
            stability = np.mean([adjusted_rand_score(found[part], other.partition(count)) for part, other in resampled])
            silhouette = np.nan
            if 1 < len(np.unique(found)) < len(self._drawn):
                silhouette = float(silhouette_score(with_copies_NN, found[self._drawn], metric="precomputed"))
            separate = (
                graph.conductance(found) <= _MAX_CONDUCTANCE and _narrowest_gap(self._distances_NN, found) >= _MIN_GAP
            )
            clusterings[count] = Clustering(_by_size(found[self._nearest]), silhouette, float(stability), separate)
        return clusterings


def fitting_counts(clusterings: dict[int, Clustering]) -> list[int]:
    """The best count, and then those that fit about as well.

    Of the stable counts, the best is that of the highest silhouette, or a larger one whose clusters are separate. The
    silhouette alone would merge two groups that are far from a third, however clear the gap between them.
    """
    scored = {count: one for count, one in clusterings.items() if one.count == count and not np.isnan(one.silhouette)}
    if not scored:
        return []
    least = max(one.stability for one in scored.values()) - _STABILITY_MARGIN
    stable = {count: one for count, one in scored.items() if one.stability >= least}
    separate = [count for count, one in stable.items() if one.separate]
    fits = {count: one.silhouette * (1 if one.separate else _TOUCHING_DISCOUNT) for count, one in stable.items()}
    best = max([max(fits, key=lambda count: fits[count]), *separate])
    enough = _SILHOUETTE_FRACTION * stable[best].silhouette
    others = [count for count, one in stable.items() if count != best and (one.separate or one.silhouette >= enough)]
    return [best, *sorted(others, key=lambda count: abs(count - best))[:MAX_ALTERNATIVES]]


def _narrowest_gap(distances_NN: np.ndarray, assignments: np.ndarray) -> float:
    """The least distance from a cluster to a point outside it, in that cluster's root-mean-square radius."""
    gaps = []
    for cluster in np.unique(assignments):
        inside = assignments == cluster
        radius = np.sqrt(np.mean(distances_NN[np.ix_(inside, inside)] ** 2) / 2)
        gaps.append(distances_NN[np.ix_(inside, ~inside)].min(initial=np.inf) / max(radius, 1e-12))
    return float(min(gaps))


def _by_size(assignments: np.ndarray) -> np.ndarray:
    return np.argsort(np.argsort(-np.bincount(assignments), kind="stable"))[assignments]


def adjusted_rand_index(labels: list[Label | None], assignments: np.ndarray) -> float:
    """Over the sequences that have a label."""
    from sklearn.metrics import adjusted_rand_score

    known = [index for index, label in enumerate(labels) if label is not None]
    return float(adjusted_rand_score([str(labels[index]) for index in known], assignments[known]))


def raw_summaries(sequences: list[Sequence], scale: Scale) -> np.ndarray:
    """[N,2F]: each sequence's mean and standard deviation, in the units that the model reads. It needs no model."""
    if isinstance(sequences[0], Sentence):  # a bag of words
        return np.array([np.bincount(text.values[:, 0] % _BINS, minlength=_BINS) / len(text) for text in sequences])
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

"""Spectral clustering of a nearest-neighbour graph. One eigendecomposition serves every count of clusters."""

from __future__ import annotations

import warnings

import numpy as np

_ONE_WAY = 0.1
"""The weight of an edge that only one of its ends has chosen. Such edges are what bridges a gap between groups."""
_REGULARISATION = 1e-3
"""This fraction of the weight is spread over all pairs, so that the graph is connected and its eigenvectors defined."""


class NeighbourGraph:
    """Joins each point to its nearest ones. A group may have any shape, as long as a gap lies around it.

    Args:
        distances_NN: Between points that all differ.
        most_clusters: The largest count that `partition` will be asked for.
    """

    def __init__(self, distances_NN: np.ndarray, most_clusters: int) -> None:
        from scipy.linalg import eigh

        size = len(distances_NN)
        self.weights_NN = _weights(distances_NN)
        connected_NN = self.weights_NN + _REGULARISATION * self.weights_NN.mean()
        scale_N = connected_NN.sum(axis=1) ** -0.5
        largest = (max(size - most_clusters, 0), size - 1)
        _, vectors_NK = eigh(connected_NN * np.outer(scale_N, scale_N), subset_by_index=largest)
        self._vectors_NK = vectors_NK[:, ::-1]

    def partition(self, count: int) -> np.ndarray:
        """Each point's cluster, by k-means on the first `count` eigenvectors."""
        from scipy.cluster.vq import kmeans2
        from scipy.linalg import qr

        vectors_NK = self._vectors_NK[:, :count]
        directions_NK = vectors_NK / np.linalg.norm(vectors_NK, axis=1, keepdims=True)
        # The pivots are points whose rows are nearly orthogonal, so there is one in each group and no need to restart.
        _, pivots = qr(vectors_NK.T, mode="r", pivoting=True)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", UserWarning)  # a cluster ends up empty, which the count then shows
            return kmeans2(directions_NK, directions_NK[pivots[:count]], minit="matrix")[1]

    def conductance(self, assignments: np.ndarray) -> float:
        """The fraction of a cluster's edge weight that leads out of it, for the cluster where that is largest."""
        leaving_N = (self.weights_NN * (assignments[:, None] != assignments)).sum(axis=1)
        totals = np.bincount(assignments, self.weights_NN.sum(axis=1))
        return float(np.max(np.bincount(assignments, leaving_N) / np.maximum(totals, 1e-12)))


def _weights(distances_NN: np.ndarray) -> np.ndarray:
    size = len(distances_NN)
    # With ten neighbours among very many points, any long group could be cut in two at almost no cost.
    neighbours = min(max(size // 30, min(size // 5, 10), 2), size - 1)
    radius_N = np.maximum(np.partition(distances_NN, neighbours, axis=1)[:, neighbours], 1e-12)
    near_NN = distances_NN <= radius_N[:, None]
    np.fill_diagonal(near_NN, False)
    edges_NN = np.where(near_NN & near_NN.T, 1.0, _ONE_WAY * (near_NN | near_NN.T))
    # An edge fades where it is long for the density at its ends, so a group smaller than `neighbours` stands apart too.
    return edges_NN / np.maximum(distances_NN**2 / np.outer(radius_N, radius_N), 1) ** 2

"""The distance from every row to every centre, for `KMeans.transform`."""

from __future__ import annotations

from typing import Any

import numpy as np

from flashkmeans._frameworks import Array
from flashkmeans._slices import dense

_BLOCK_VALUES = 1 << 20
# Below this share of |x|^2 + |c|^2, the matrix product has cancelled too many digits of a squared distance.
_LEAST_TRUSTED = 1e-4


def distance_matrix(x: Array, centers: Array, labels: Array, dtype: Any) -> Array:
    """N x K Euclidean distances, of which each row's first least is at its label."""
    centers = np.asarray(centers, np.float64)
    distances = np.empty((x.shape[0], len(centers)), dtype)
    block_rows = max(_BLOCK_VALUES // max(centers.shape), min(len(centers), 256))
    for first in range(0, x.shape[0], block_rows):
        block = slice(first, first + block_rows)
        distances[block] = np.sqrt(_squared_distances(dense(x[block]).astype(np.float64), centers))
        _break_ties(distances[block], labels[block])
    return distances


def _squared_distances(rows: Array, centers: Array) -> Array:
    origin = centers.mean(0)
    moved_rows, moved_centers = rows - origin, centers - origin
    lengths = np.add.outer(_squares(moved_rows), _squares(moved_centers))
    squared = lengths - 2 * (moved_rows @ moved_centers.T)
    row_of, center_of = np.nonzero(squared <= _LEAST_TRUSTED * lengths)
    step = max(_BLOCK_VALUES // rows.shape[1], 1)
    for first in range(0, len(row_of), step):
        row, center = row_of[first : first + step], center_of[first : first + step]
        squared[row, center] = _squares(rows[row] - centers[center])
    return squared


def _squares(vectors: Array) -> Array:
    return np.einsum("ij,ij->i", vectors, vectors)


def _break_ties(distances: Array, labels: Array) -> None:
    """Where rounding lets another centre seem as near as the label's, it moves to the next float past that."""
    for row in np.flatnonzero(distances.argmin(1) != labels):
        values, label = distances[row], labels[row]
        nearest = values[label]
        np.maximum(values, np.nextafter(nearest, np.inf, dtype=values.dtype), out=values)
        values[label] = nearest

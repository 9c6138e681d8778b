"""Rows that are hard on half precision about one centre, or have too few columns for a tensor core."""

from collections.abc import Callable

import numpy as np

from .arrays import Array, HostArrays
from .shapes import Shape


def _far_groups(shape: Shape, arrays: HostArrays) -> Array:
    generator = np.random.default_rng(0)
    centres = arrays.put(300 * generator.standard_normal((8, shape.dims), np.float32))
    groups = arrays.put(generator.integers(0, len(centres), shape.rows))
    return arrays.normal((shape.rows, shape.dims), "float32") + centres[groups]


def _flag_column(shape: Shape, arrays: HostArrays) -> Array:
    rows = arrays.normal((shape.rows, shape.dims), "float32")
    rows[:, 0] = arrays.put(np.random.default_rng(1).choice(np.array([0, 1e4], np.float32), shape.rows))
    return rows


def _uniform(shape: Shape, arrays: HostArrays) -> Array:
    return arrays.put(np.random.default_rng(0).random((shape.rows, shape.dims), np.float32))


AWKWARD_ROWS: dict[str, Callable[[Shape, HostArrays], Array]] = {
    "far-groups": _far_groups,
    "flag-column": _flag_column,
    "uniform": _uniform,
}
"""By a shape's source. Each gives N x D float32."""

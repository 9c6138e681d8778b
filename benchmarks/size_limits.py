"""Sizes, loss and time under a size limit, beside plain Lloyd iterations and FAISS's balanced e-means."""

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any

import numpy as np

from .arrays import Array, HostArrays
from .contenders import require
from .data import make_rows
from .entrant import arrays_of, timed
from .lloyd import Lloyd
from .loss import BAR_ITERATIONS, LLOYD, MINIBATCH
from .results import Record, describe
from .settings import Settings
from .shapes import Shape

BALANCE = 1.05
PEER = "EmeansBalanced"
Clustering = Callable[[], tuple[Array, Array]]
"""Returns centroids and labels."""


def _measure(arrays: HostArrays, rows: Array, cluster: Clustering, repeats: int = 0) -> Record:
    """With `repeats`, the first call is a warm-up."""
    first, (centroids, labels) = timed(arrays, cluster)
    seconds = median([timed(arrays, cluster)[0] for _ in range(repeats)] or [first])
    centroids, labels = arrays.put(centroids), arrays.cast(arrays.put(labels), "int64")
    sizes = np.asarray(arrays.get(arrays.count(labels, len(centroids))))
    loss = float(Lloyd(arrays, "float64").distances(rows, labels, centroids).mean())
    return {"seconds": seconds, "loss": loss, "smallest": int(sizes.min()), "largest": int(sizes.max())}


def balanced_e_means(rows: Array, clusters: int, **options: Any) -> tuple[Array, Array]:
    kind = import_module("faiss.contrib.e_means").EmeansBalanced
    model = kind(rows.shape[1], clusters, assignment_backend="triton", cuda_graphs=False, **options)
    model.train(rows)
    return model.centroids, model.assignments


def under_a_limit(state: Record, settings: Settings, shape: Shape) -> Record:
    require(shape.batch == 1, "it takes one problem")
    arrays = arrays_of(state, settings.device)
    arrays.release()
    rows, k = make_rows(shape, arrays)[0], shape.clusters
    plan = import_module("flashkmeans").Plan(arrays.device)

    def ours(**how: Any) -> tuple[Array, Array]:
        result = plan.fit(rows, k, **how)
        return result.centroids, result.labels

    methods = {
        LLOYD: _measure(arrays, rows, partial(ours, init=rows[:k], max_iter=BAR_ITERATIONS, tol=0)),
        MINIBATCH: _measure(arrays, rows, partial(ours, method="minibatch", balance=BALANCE), settings.repeats),
    }
    troubles = {}
    if arrays.device == "cuda":
        try:
            balanced_e_means(rows[: 64 * k], k, nepochs=3)  # Compiles its kernels.
            methods[PEER] = _measure(arrays, rows, partial(balanced_e_means, rows, k))
        except Exception as error:  # A peer's trouble is a finding.
            troubles[PEER] = describe(error)
    is_kept = methods[MINIBATCH]["largest"] <= math.ceil(BALANCE * shape.rows / k)
    return {"shape": shape.record(), "methods": methods, "troubles": troubles, "counts_right": is_kept}

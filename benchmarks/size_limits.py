"""Sizes, loss and time under a size limit, beside plain Lloyd iterations and FAISS's balanced e-means.

Run it as `python -m benchmarks.size_limits ROWS -k K`.
"""

import argparse
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any

import numpy as np

import flashkmeans

from .arrays import Array, arrays_on
from .data import open_matrix
from .entrant import timed
from .lloyd import Lloyd

ITERATIONS = 25
Clustering = Callable[[], tuple[Array, Array]]
"""Returns centroids and labels."""


def clusterings(rows: Array, options: argparse.Namespace) -> Iterator[tuple[str, Clustering]]:
    """The first sets the loss that the others are compared with."""
    plan = flashkmeans.Plan(options.device)

    def ours(**how: Any) -> tuple[Array, Array]:
        result = plan.fit(rows, options.k, **how)
        return result.centroids, result.labels

    def e_means() -> tuple[Array, Array]:
        kind = import_module("faiss.contrib.e_means").EmeansBalanced
        model = kind(rows.shape[1], options.k, assignment_backend="triton", cuda_graphs=False)
        model.train(rows)
        return model.centroids, model.assignments

    lloyd = {"init": rows[: options.k], "max_iter": ITERATIONS, "tol": 0}
    yield "Lloyd, no limit", partial(ours, **lloyd)
    yield "mini-batch", partial(ours, method="minibatch", balance=options.balance)
    yield "Lloyd", partial(ours, balance=options.balance, **lloyd)
    if options.peer:
        yield "EmeansBalanced", e_means


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("rows", metavar="FILE[:DATASET]", help="shuffled rows, which are taken as float16")
    add("-k", type=int, required=True)
    add("--count", type=int, help="of the first rows; default all")
    add("--balance", type=float, default=1.05, help="default %(default)s")
    add("--device", choices=["cuda", "cpu"], default="cuda" if flashkmeans.list_gpus() else "cpu")
    add("--repeats", type=int, default=3, help="timed calls after the first")
    add("--peer", action="store_true", help="also run EmeansBalanced, which needs faiss, Triton and a GPU")
    options = parser.parse_args(words)
    arrays = arrays_on(options.device)
    with open_matrix(options.rows) as matrix:
        rows = arrays.put(np.asarray(matrix[: options.count], np.float16))

    print("| Method | Sizes over the mean | Loss over the first | Seconds |\n" + "| --- " * 4 + "|")
    bar = None
    for name, cluster in clusterings(rows, options):
        first, (centroids, labels) = timed(arrays, cluster)
        seconds = median([timed(arrays, cluster)[0] for _ in range(options.repeats)] or [first])
        centroids, labels = (arrays.put(part) if isinstance(part, np.ndarray) else part for part in (centroids, labels))
        loss = float(Lloyd(arrays, "float64").distances(rows, labels, centroids).mean())
        bar = bar or loss
        sizes = np.bincount(arrays.get(labels), minlength=options.k) * options.k / len(rows)
        print(f"| {name} | {sizes.min():.2f}-{sizes.max():.2f} | {loss / bar - 1:+.2%} | {seconds:.3g} |", flush=True)


if __name__ == "__main__":
    main()

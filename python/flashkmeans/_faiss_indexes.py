"""Trains a FAISS index in place."""

from __future__ import annotations

from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
from numpy.typing import NDArray

from flashkmeans._faiss_kmeans import cluster, fit_options, subsample, to_numpy
from flashkmeans._frameworks import Array, adopt
from flashkmeans._kmeans import Plan
from flashkmeans._options import Method
from flashkmeans._quantizers import ProductQuantizer, ResidualQuantizer
from flashkmeans._reading import warn

Matrix = NDArray[Any]

_PRODUCT_INDEXES = ("IndexPQ", "IndexPQFastScan", "IndexIVFPQ", "IndexIVFPQFastScan")
_RESIDUAL_INDEXES = ("IndexResidualQuantizer", "IndexIVFResidualQuantizer")
_TRAINS_ITSELF = "\1"  # A value of `quantizer_trains_alone`.


def train(index: Any, x: Array, *, method: Method = "lloyd", refine: int = 8, device: str | Plan = "auto") -> None:
    """Takes the place of `index.train(x)`, and follows the index's own clustering parameters.

    It trains inverted lists, product quantizers, OPQ and residual quantizers. FAISS trains any other part.

    Args:
        method: "minibatch" finds the inverted lists far sooner.
        refine: Rounds of refitting a residual quantizer.
    """
    rows = adopt(x)[0]
    if rows.ndim != 2 or rows.shape[1] != index.d:
        raise ValueError(f"x must be N x {index.d}, but its shape is {tuple(rows.shape)}")
    _Trainer(import_module("faiss"), method, refine, device).train(index, rows)


@dataclass
class _Trainer:
    faiss: Any
    method: Method
    refine: int
    device: str | Plan

    def train(self, given: Any, x: Array) -> None:
        faiss = self.faiss
        index = faiss.downcast_index(given)
        if isinstance(index, faiss.IndexPreTransform):
            self._train_chain(index, x)
        elif isinstance(index, faiss.IndexIDMap):
            self.train(index.index, x)
        elif isinstance(index, faiss.IndexRefine):
            self.train(index.base_index, x)
            self.train(index.refine_index, x)
        elif self._is_ours(index):
            self._train_leaf(index, x)
        else:
            if not index.is_trained:
                warn([f"FAISS trains this {type(index).__name__} by itself"])
            index.train(_for_faiss(x))
        index.is_trained = True

    def _is_ours(self, index: Any) -> bool:
        if isinstance(index, self.faiss.IndexIVF):
            return bool(index.quantizer_trains_alone != _TRAINS_ITSELF)
        return type(index).__name__ in _PRODUCT_INDEXES + _RESIDUAL_INDEXES

    def _train_chain(self, index: Any, x: Array) -> None:
        inner = self.faiss.downcast_index(index.index)
        for place in range(index.chain.size()):
            transform = self.faiss.downcast_VectorTransform(index.chain.at(place))
            if not transform.is_trained and isinstance(transform, self.faiss.OPQMatrix):
                projection = self._projection(transform, x)
                projected = x if projection is None else _for_faiss(x) @ projection
                if place + 1 == index.chain.size() and self._can_rotate(inner, transform.M):
                    self._set_opq(transform, projection, self._train_leaf(inner, projected, rotate=True))
                    return
                quantizer = ProductQuantizer(transform.M, rotate=True)
                quantizer.train(projected, max_iter=0, sample=transform.max_train_points, device=self.device)
                self._set_opq(transform, projection, quantizer.rotation)
            elif not transform.is_trained:
                transform.train(_for_faiss(x))
            x = transform.apply(_for_faiss(x))
        self.train(inner, x)

    def _projection(self, opq: Any, x: Array) -> Matrix | None:
        """To the width of a rotation's output: on the leading principal axes, or with added zeros."""
        if opq.d_out >= opq.d_in:
            return None if opq.d_out == opq.d_in else np.eye(opq.d_in, opq.d_out, dtype=np.float32)
        pca = self.faiss.PCAMatrix(opq.d_in, opq.d_out)
        pca.train(_for_faiss(x))
        return np.asarray(self.faiss.vector_to_array(pca.A)).reshape(-1, opq.d_in)[: opq.d_out].T

    def _set_opq(self, opq: Any, projection: Matrix | None, rotation: Any) -> None:
        self._fill(opq.A, (rotation if projection is None else projection @ rotation).T)
        opq.is_trained = opq.is_orthonormal = True

    def _can_rotate(self, index: Any, codebooks: int) -> bool:
        """Whether the rotation can be learned together with the codebooks that it is for."""
        is_product = type(index).__name__ in _PRODUCT_INDEXES and codebooks == index.pq.M
        return is_product and self._is_ours(index) and not self._has_lists(index)

    def _has_lists(self, index: Any) -> bool:
        is_ivf = isinstance(index, self.faiss.IndexIVF)
        return is_ivf and index.quantizer.is_trained and index.quantizer.ntotal == index.nlist

    def _train_leaf(self, index: Any, x: Array, rotate: bool = False) -> Matrix | None:
        """Returns the rotation that the index's input needs."""
        is_ivf = isinstance(index, self.faiss.IndexIVF)
        new_lists = coarse = rotation = None
        if is_ivf and not self._has_lists(index):
            rows = subsample(index.cp, index.nlist, x)[0]
            new_lists = cluster(index.cp, index.nlist, rows, self.method, relabel=False, device=self.device)[1]
        kind = type(index).__name__
        if is_ivf and index.by_residual and kind in _PRODUCT_INDEXES + _RESIDUAL_INDEXES:
            coarse = index.quantizer.reconstruct_n(0, index.nlist) if new_lists is None else new_lists

        if kind in _PRODUCT_INDEXES:
            rotation = self._train_product(index, x, coarse, rotate)
        elif kind in _RESIDUAL_INDEXES:
            self._train_residual(index.rq, x, coarse)
        if new_lists is not None:
            centroids = _for_faiss(new_lists if rotation is None else new_lists @ rotation)
            index.quantizer.reset()
            index.quantizer.train(centroids)
            index.quantizer.add(centroids)

        if kind not in _PRODUCT_INDEXES + _RESIDUAL_INDEXES:
            index.train(_for_faiss(x))  # It keeps the lists.
        elif kind in _PRODUCT_INDEXES and coarse is not None:
            index.precompute_table()
        index.is_trained = True
        return rotation

    def _train_product(self, index: Any, x: Array, coarse: Matrix | None, rotate: bool) -> Matrix | None:
        pq = index.pq
        quantizer = ProductQuantizer(pq.M, pq.ksub, rotate=rotate, coarse=coarse)
        quantizer.train(subsample(pq.cp, pq.ksub, x)[0], device=self.device, **fit_options(pq.cp, "lloyd"))
        self._fill(pq.centroids, quantizer.centroids)
        if getattr(index, "do_polysemous_training", False):
            (index.polysemous_training or self.faiss.PolysemousTraining()).optimize_pq_for_hamming(pq, 0, None)
        return quantizer.rotation

    def _train_residual(self, rq: Any, x: Array, coarse: Matrix | None) -> None:
        sizes = [1 << bits for bits in self.faiss.vector_to_array(rq.nbits).tolist()]
        quantizer = ResidualQuantizer(rq.M, sizes, beam=min(rq.max_beam_size, 256), coarse=coarse)
        # All levels are refitted together, so the rows must do for all.
        rows = subsample(rq.cp, sum(sizes), x)[0]
        quantizer.train(rows, refine=self.refine, device=self.device, **fit_options(rq.cp, "lloyd"))
        books = [book[:size] for book, size in zip(quantizer.centroids, sizes, strict=True)]
        self._fill(rq.codebooks, np.concatenate(books))
        rq.is_trained = True

        encoded = quantizer.encode(subsample(rq.cp, max(sizes), rows)[0], device=self.device)
        codes = to_numpy(encoded if coarse is None else encoded[0])
        decoded = ResidualQuantizer.from_centroids(quantizer.centroids).decode(codes)
        norms = np.einsum("ij,ij->i", decoded, decoded)
        rq.train_norm(len(norms), self.faiss.swig_ptr(norms))
        if not rq.train_type & rq.Skip_codebook_tables:
            rq.compute_codebook_tables()

    def _fill(self, vector: Any, values: Matrix) -> None:
        self.faiss.copy_array_to_vector(_for_faiss(values).ravel(), vector)


def _for_faiss(values: Array) -> NDArray[np.float32]:
    array, framework = adopt(values)
    return np.ascontiguousarray(
        array if isinstance(array, np.ndarray) else to_numpy(framework.dense_copy(array, "float32")), np.float32
    )

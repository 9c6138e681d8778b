"""Held-out errors and times of the quantizers, and the recall of indexes, beside FAISS's."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from importlib import import_module
from statistics import median
from typing import Any

import numpy as np

from .arrays import Array
from .contenders import OURS, require
from .data import make_rows
from .entrant import arrays_of, timed
from .loss import HELD_OUT
from .referee import wrong_labels
from .results import Record, describe
from .settings import Settings
from .shapes import Shape

FAISS = "FAISS"
SLICES, LEVELS, ITERATIONS = 16, 8, 25
PROBES, FOUND, MOST_QUERIES = 16, 10, 10_000
CHECKED_ROWS = 8192
FAISS_CODES = ("{slices}", "{rotation},{slices}", "RQ{levels}", "LSQ{levels}")
INDEXES = ("{lists},Flat", "{lists},{slices}", "{rotation},{lists},{slices}")
PRODUCT, GREEDY = f"product, {SLICES} slices", f"residual, {LEVELS} levels, greedy"


class Split:
    """One shape's rows, of which the last are held out. K is the size of a codebook."""

    def __init__(self, state: Record, settings: Settings, shape: Shape) -> None:
        require(shape.batch == 1 and shape.dims % SLICES == 0, f"it takes one problem, in {SLICES} equal slices")
        require(shape.clusters.bit_count() == 1, "FAISS's codebooks need a power of two for K")
        self.settings, self.shape = settings, shape
        self.arrays = arrays_of(state, settings.device)
        self.arrays.release()
        self.library: Any = import_module("flashkmeans")
        self.plan = self.library.Plan(self.arrays.device)
        self.rows = self.arrays.cast(make_rows(shape, self.arrays)[0], "float32")
        held = min(HELD_OUT, shape.rows // 8)
        self.training, self.held_out = self.rows[:-held], self.rows[-held:]

    def record(self, **values: Any) -> Record:
        return {"shape": self.shape.record(), "held_out": len(self.held_out)} | values

    def error(self, decoded: Array) -> float:
        differences = self.arrays.cast(self.held_out, "float64") - self.arrays.put(decoded)
        return float((differences * differences).sum(1).mean())

    def encoding(self, quantizer: Any, copies: int) -> Record:
        """A GPU takes that many copies of all rows, and the CPU those that are held out."""
        rows = self.held_out
        if self.arrays.device == "cuda":
            rows = self.rows[self.arrays.put(np.arange(copies * len(self.rows)) % len(self.rows))]
        call = partial(quantizer.encode, rows, device=self.plan)
        runs = [timed(self.arrays, call)[0] for _ in range(1 + self.settings.repeats)]
        return {"encoded_rows": len(rows), "encoding_seconds": median(runs[1:])}

    def cases(self) -> Iterator[tuple[str, Any, Record, int]]:
        """Each one's name, quantizer, options of training, and copies of the rows to encode."""
        product, residual, k = self.library.ProductQuantizer, self.library.ResidualQuantizer, self.shape.clusters
        yield PRODUCT, product(SLICES, k), {}, 8
        yield f"{PRODUCT}, rotated", product(SLICES, k, rotate=True), {}, 8
        yield GREEDY, residual(LEVELS, k), {}, 8
        yield f"residual, {LEVELS} levels, beam 16, 12 refits", residual(LEVELS, k, beam=16), {"refine": 12}, 1

    def codes_right(self, quantizer: Any) -> bool:
        """Whether each code names the nearest codeword of its slice, or of what the earlier levels leave."""
        arrays = self.arrays
        codes = arrays.get(quantizer.encode(self.held_out[:CHECKED_ROWS], device=self.plan)).astype(np.int64)
        rest = arrays.copy(arrays.cast(self.held_out[:CHECKED_ROWS], "float64"))
        for book, values in enumerate(quantizer.centroids):
            codewords, labels, width = arrays.put(values), arrays.put(codes[:, book]), values.shape[1]
            covered = rest if width == self.shape.dims else rest[:, book * width : (book + 1) * width]
            if wrong_labels(arrays, covered, labels, codewords):
                return False
            covered -= codewords[labels]
        return True

    def greedy_levels(self) -> list[Record]:
        kind, k = self.library.ResidualQuantizer, self.shape.clusters
        deep = kind(4 * LEVELS, k).train(self.training[: 128 * k], max_iter=2, device=self.plan)
        counts = (LEVELS, 2 * LEVELS, 4 * LEVELS)
        return [{"levels": n} | self.encoding(kind.from_centroids(deep.centroids[:n]), 1) for n in counts]

    def designs(self, patterns: Iterable[str]) -> list[str]:
        """For FAISS's `index_factory`."""
        bits = self.shape.clusters.bit_length() - 1
        parts = {
            "lists": f"IVF{1 << round(np.log2(4 * len(self.training) ** 0.5))}",
            "rotation": f"OPQ{SLICES}",
            "slices": f"PQ{SLICES}x{bits}np",
            "levels": f"{LEVELS}x{bits}",
        }
        return [pattern.format_map(parts) for pattern in patterns]

    def faiss_codes(self, design: str) -> Record:
        index = import_module("faiss").index_factory(self.shape.dims, design)
        training = timed(self.arrays, partial(index.train, self.arrays.get(self.training)))[0]
        encoding, codes = timed(self.arrays, partial(index.sa_encode, self.arrays.get(self.held_out)))
        times = {"training_seconds": training, "encoded_rows": len(codes), "encoding_seconds": encoding}
        return {"error": self.error(index.sa_decode(codes))} | times


def quantizers(state: Record, settings: Settings, shape: Shape) -> Record:
    """FAISS trains its quantizers on the CPU, so it takes part only there."""
    split = Split(state, settings, shape)
    codes: Record = {}
    right = True
    for name, quantizer, options, copies in split.cases():
        train = partial(quantizer.train, device=split.plan)
        train(split.training[: 4 * shape.clusters], max_iter=1)  # Starts the device, and loads the kernels.
        seconds = timed(split.arrays, partial(train, split.training, max_iter=ITERATIONS, **options))[0]
        error = split.error(quantizer.decode(quantizer.encode(split.held_out, device=split.plan)))
        codes[name] = {"error": error, "training_seconds": seconds} | split.encoding(quantizer, copies)
        right = right and (name not in (PRODUCT, GREEDY) or split.codes_right(quantizer))
    if split.arrays.device == "cuda":
        return split.record(codes=codes, troubles={}, labels_right=right, levels=split.greedy_levels())

    troubles = {}
    for design in split.designs(FAISS_CODES):
        try:
            codes[f"{FAISS} `{design}`"] = split.faiss_codes(design)
        except Exception as trouble:  # A peer's trouble is a finding.
            troubles[f"{FAISS} `{design}`"] = describe(trouble)
    return split.record(codes=codes, troubles=troubles, labels_right=right)


def indexes(state: Record, settings: Settings, shape: Shape) -> Record:
    """Both ways start from rows on the host."""
    split = Split(state, settings, shape)
    faiss = import_module("faiss")
    rows, queries = split.arrays.get(split.training), split.arrays.get(split.held_out[:MOST_QUERIES])
    nearest = faiss.knn(queries, rows, 1)[1]
    trainers: dict[str, Callable[..., object]] = {
        OURS: partial(split.library.faiss.train, device=split.plan),
        FAISS: lambda index, x: index.train(x),
    }

    def measure(design: str, train: Callable[..., object]) -> Record:
        index = faiss.index_factory(shape.dims, design)
        seconds = timed(split.arrays, partial(train, index, rows))[0]
        index.add(rows)
        faiss.extract_index_ivf(index).nprobe = PROBES
        return {"seconds": seconds, "recall": float((index.search(queries, FOUND)[1] == nearest).any(1).mean())}

    split.plan.fit(rows, 1, max_iter=1)  # Starts the device.
    designs = split.designs(INDEXES)
    found = {design: {name: measure(design, train) for name, train in trainers.items()} for design in designs}
    return split.record(queries=len(queries), indexes=found)

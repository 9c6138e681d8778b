"""Held-out errors and times of the quantizers, and an index's recall, beside those of FAISS on the CPU.

Run it as `python -m benchmarks.quantizers ROWS`. The last rows of the file are held out.
"""

import argparse
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

import flashkmeans
from flashkmeans import ProductQuantizer, ResidualQuantizer

from .arrays import Array, arrays_on
from .data import open_matrix

ITERATIONS = 25
PARTS = ("ours", "faiss", "levels", "indexes")
PEERS = {
    "FAISS PQ 16 x 256": "PQ16np",
    "FAISS OPQ 16 x 256": "OPQ16,PQ16np",
    "FAISS RQ 8 x 256": "RQ8x8",
    "FAISS LSQ 8 x 256": "LSQ8x8",
}
Line = Sequence[str]


class Study:
    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self.arrays = arrays_on(options.device)
        with open_matrix(options.rows) as matrix:
            if len(matrix) < options.train + options.held_out:
                raise ValueError(f"{options.rows} has only {len(matrix):,} rows; lower --train or --held-out")
            self.training = np.asarray(matrix[: options.train], np.float32)
            self.held_out = np.asarray(matrix[-options.held_out :], np.float32)
        self.on_device = self.arrays.put(self.training)
        self.plan = flashkmeans.Plan(options.device, threads=options.threads)

    def seconds(self, work: Callable[[], object]) -> float:
        self.arrays.wait()
        start = time.perf_counter()
        work()
        self.arrays.wait()
        return time.perf_counter() - start

    def encoding_time(self, quantizer: Any, count: int) -> str:
        """The median of whole calls after a warm-up, on the training rows repeated."""
        rows = self.on_device[self.arrays.put(np.arange(count) % len(self.training))]
        runs = [
            self.seconds(partial(quantizer.encode, rows, device=self.plan)) for _ in range(1 + self.options.repeats)
        ]
        return f"{statistics.median(runs[1:]):.4f} s for {count:,}"

    def error(self, decoded: Array) -> str:
        return f"{np.square(self.held_out - decoded).sum(1, dtype=np.float64).mean():.6g}"

    def ours(self) -> Iterator[Line]:
        yield "Quantizer", "Held-out error", "Training", "Encoding"
        many = self.options.encode
        cases: dict[str, tuple[Any, dict[str, int], int]] = {
            "product 16 x 256": (ProductQuantizer(16), {}, many),
            "the same, rotated": (ProductQuantizer(16, rotate=True), {}, many),
            "residual 8 x 256, greedy": (ResidualQuantizer(8), {}, many),
            "the same, beam 16, 12 refits": (ResidualQuantizer(8, beam=16), {"refine": 12}, many // 8),
        }
        ResidualQuantizer(2).train(self.on_device[:4096], max_iter=1, device=self.plan)  # Starts the device.
        for name, (quantizer, more, count) in cases.items():
            seconds = self.seconds(
                partial(quantizer.train, self.on_device, max_iter=ITERATIONS, device=self.plan, **more)
            )
            decoded = quantizer.decode(quantizer.encode(self.held_out, device=self.plan))
            yield name, self.error(decoded), f"{seconds:.3g} s", self.encoding_time(quantizer, count)

    def faiss(self) -> Iterator[Line]:
        yield "Quantizer", "Held-out error", "Training", "Encoding"
        for name, design in PEERS.items():
            index = self._faiss().index_factory(self.training.shape[1], design)
            seconds = self.seconds(partial(index.train, self.training))
            start = time.perf_counter()
            codes = index.sa_encode(self.held_out)
            encoding = f"{time.perf_counter() - start:.4f} s for {len(codes):,}"
            yield name, self.error(index.sa_decode(codes)), f"{seconds:.3g} s", encoding

    def levels(self) -> Iterator[Line]:
        yield "Greedy levels", "Encoding"
        deep = ResidualQuantizer(32).train(self.on_device[:32768], max_iter=2, device=self.plan)
        for levels in (8, 16, 32):
            quantizer = ResidualQuantizer.from_centroids(deep.centroids[:levels])
            yield str(levels), self.encoding_time(quantizer, self.options.encode // 8)

    def indexes(self) -> Iterator[Line]:
        yield "Index", "Trained by", "Training", "Recall at 10"
        faiss = self._faiss()
        queries = self.held_out[:10_000]
        nearest = flashkmeans.assign(queries, self.training, device=self.plan).labels[:, None]
        lists = 1 << round(np.log2(4 * len(self.training) ** 0.5))
        trainers: dict[str, Callable[..., object]] = {
            "FAISS": lambda index, x: index.train(x),
            "flashkmeans": partial(flashkmeans.faiss.train, device=self.plan),
        }
        for design in (f"IVF{lists},Flat", f"IVF{lists},PQ16np", f"OPQ16,IVF{lists},PQ16np"):
            for trainer, train in trainers.items():
                index = faiss.index_factory(self.training.shape[1], design)
                seconds = self.seconds(partial(train, index, self.training))
                index.add(self.training)
                faiss.extract_index_ivf(index).nprobe = 16
                recall = (index.search(queries, 10)[1] == nearest).any(1).mean()
                yield f"`{design}`", trainer, f"{seconds:.3g} s", f"{recall:.4f}"

    def _faiss(self) -> Any:
        faiss = import_module("faiss")
        if self.options.threads:
            faiss.omp_set_num_threads(self.options.threads)
        return faiss


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.quantizers", description=__doc__)
    add = parser.add_argument
    add("rows", metavar="FILE[:DATASET]", help="shuffled rows, whose width is a multiple of 16")
    add("--parts", default=",".join(PARTS), help="default: %(default)s")
    add("--device", choices=["cuda", "cpu"], default="cuda" if flashkmeans.list_gpus() else "cpu")
    add("--train", type=int, default=(1 << 20) - (1 << 17), help="rows to train on; default %(default)s")
    add("--held-out", type=int, default=1 << 17, help="default %(default)s")
    add("--encode", type=int, default=1 << 23, help="rows to encode, and an eighth with a beam; default %(default)s")
    add("--repeats", type=int, default=3, help="timed encodings")
    add("--threads", type=int)
    options = parser.parse_args(words)
    parts = options.parts.split(",")
    if unknown := set(parts) - set(PARTS):
        parser.error(f"there is no part {unknown.pop()}")
    try:
        study = Study(options)
    except ValueError as error:
        parser.error(str(error))
    for part in parts:
        lines = getattr(study, part)()
        heading = next(lines)
        print(f"\n| {' | '.join(heading)} |\n" + "| --- " * len(heading) + "|")
        for line in lines:
            print(f"| {' | '.join(line)} |", flush=True)


if __name__ == "__main__":
    main()

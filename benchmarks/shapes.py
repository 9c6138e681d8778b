"""The problems that are timed."""

import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

M = 1 << 20
ELEMENT_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}

# An H100's sustained fp16 tensor-core rate and memory bandwidth.
PEAK_FLOPS = 700e12
PEAK_BYTES = 3.0e12


@dataclass(frozen=True)
class Shape:
    name: str
    rows: int
    dims: int
    clusters: int
    dtype: str = "float16"
    batch: int = 1
    iterations: int = 10
    target: float | None = None
    """The wanted ratio to the fastest peer."""
    source: str = "normal"
    """"normal", "sift", "patch", "tokens", "lines", one of `AWKWARD_ROWS` or the path of a file."""

    def __post_init__(self) -> None:
        if self.dtype not in ELEMENT_BYTES:
            raise ValueError(f"{self.name}: the type must be one of {', '.join(ELEMENT_BYTES)}")
        if min(self.dims, self.clusters, self.batch, self.iterations) < 1 or self.clusters > self.rows:
            raise ValueError(f"{self.name}: sizes must be positive, and K at most N")

    def record(self) -> dict[str, Any]:
        return asdict(self) | {"source": Path(self.source).name}

    @property
    def flops(self) -> float:
        """Of one iteration that scores every pair."""
        return 2.0 * self.batch * self.rows * self.dims * self.clusters

    @property
    def bytes(self) -> int:
        return self.batch * self.rows * self.dims * ELEMENT_BYTES[self.dtype]

    @property
    def floor_seconds(self) -> float:
        """The roofline: the longer of scoring every pair and reading every row."""
        return max(self.flops / PEAK_FLOPS, self.bytes / PEAK_BYTES)

    @property
    def size(self) -> str:
        rows = f"{self.rows // M}M" if self.rows % M == 0 else f"{self.rows:,}"
        return f"{self.batch} x {rows} x {self.dims}".removeprefix("1 x ")


def parse_shape(text: str) -> Shape:
    """Reads [Bx]NxD:K[:TYPE[:ITERATIONS]], where N may end in M for 2^20."""
    found = re.fullmatch(r"(?:(\d+)x)?(\d+)(M?)x(\d+):(\d+)(?::(\w+))?(?::(\d+))?", text)
    if not found:
        raise ValueError(f"'{text}' is neither a shape's name nor of the form [Bx]NxD:K[:TYPE[:ITERATIONS]]")
    batch, rows, mega, dims, clusters, dtype, iterations = found.groups()
    count = int(rows) * (M if mega else 1)
    return Shape(text, count, int(dims), int(clusters), dtype or "float32", int(batch or 1), int(iterations or 10))


SUITE = [
    Shape("paper-8m", 8 * M, 128, 1024, target=1.7),
    Shape("paper-8k", M, 128, 8192, target=1.6),
    Shape("paper-64k", M, 512, 65536, target=1.6),
    Shape("video", 75_600, 128, 1000, batch=32, target=1.7),
    Shape("ivf", 4 * M, 128, 16384, "float32", target=2.5),
    Shape("embed", 2 * M, 768, 4096, "float32", target=2.3),
    Shape("pq", M, 8, 256, "float32", batch=16, target=3.8),
    Shape("few", 32 * M, 64, 64, "float32", target=2.2),
    Shape("odd", M, 100, 1000, "float32", target=4.0),
    Shape("online", 16_384, 128, 256, target=7.0),
    Shape("sift", 4 * M, 128, 4096, iterations=100, target=3.5, source="sift"),
    Shape("patch", M, 768, 1024, iterations=20, target=3.0, source="patch"),
]

# Sizes just past powers of two, and extremes, where tiled kernels tend to fall off a cliff.
CLIFFS = [
    replace(parse_shape(text), target=1.3)
    for text in (
        "4000037x3:17:float32",
        "2000003x17:3:float32",
        "1000003x33:257:float32",
        "500009x130:1025:float16",
        "2000003x256:65:float16",
        "2000003x256:257:float16",
        "300007x257:777:float32",
        "100003x1537:300:float16",
        "65537x4096:513:float16",
        "5003x96:4099:float16",
        "7x30011x72:129:bfloat16",
        "200x1021x24:15:float32",
    )
]

_MIDDLE = Shape("", M, 128, 1024)
CURVES = {
    "rows": [replace(_MIDDLE, name=f"rows={n}", rows=n) for n in (1 << 12, 1 << 15, 1 << 18, M, 4 * M)],
    "clusters": [replace(_MIDDLE, name=f"clusters={k}", clusters=k) for k in (8, 64, 256, 1024, 16384)],
    "dims": [replace(_MIDDLE, name=f"dims={d}", dims=d) for d in (4, 16, 64, 128, 256, 512, 2048)],
    "batch": [Shape(f"batch={b}", 8192, 128, 128, batch=b) for b in (1, 8, 64, 512)],
}

CPU = [Shape("cpu-200k", 200_000, 128, 1024, "float32", target=1.0)]

LOSS = [
    Shape("sift-64k", 8 * M, 128, 65536, source="sift"),
    Shape("tokens-64k", 8 * M, 384, 65536, source="tokens"),
    Shape("tokens-4k", 16 * M, 384, 4096, source="tokens"),
    Shape("lines-16k", M, 384, 16384, source="lines"),
    Shape("patch-4k", M, 768, 4096, source="patch"),
    Shape("sift-1k", 8 * M, 128, 1024, source="sift"),
    Shape("normal-16k", 4 * M, 128, 16384),
]

LARGE = [
    Shape("billion", 10**9, 128, 32768, source="sift"),
    Shape("million", 32 * M, 384, M, source="tokens"),
    Shape("largest", 64 * M, 128, 16 * M, "float32"),
]

SMALL_CALLS = [
    Shape("frames", 75_600, 128, 1000, "bfloat16", batch=32, target=1.3),
    Shape("heads", 4096, 128, 64, "bfloat16", batch=24, target=1.2),
    Shape("codebook", 16_384, 256, 1024, "bfloat16", target=1.2),
    Shape("few-rows", 1024, 128, 256, "bfloat16"),
    Shape("narrow-heads", 32_768, 64, 256, "bfloat16", batch=16),
    Shape("few-centroids", 2 * M, 128, 64, "bfloat16"),
    Shape("wide-codebook", 65_536, 512, 4096, "bfloat16"),
    Shape("deep-rows", M // 4, 768, 256, "bfloat16"),
    Shape("deep-codebook", M // 8, 1024, 1024, "bfloat16"),
    Shape("deepest-rows", 65_536, 4096, 16, "bfloat16"),
    Shape("deepest-codebook", 65_536, 4096, 128, "bfloat16"),
    Shape("unaligned-rows", M, 100, 64, "bfloat16"),
    Shape("float32-rows", M, 128, 64, "float32"),
    Shape("float32-codebook", M, 128, 256, "float32"),
    Shape("narrow-float32", 4 * M, 32, 64, "float32"),
]

SIZE_LIMITS = [
    Shape("balanced-lines", 2 * M, 384, 1024, source="lines"),
    Shape("balanced-tokens", 8 * M, 384, 16384, source="tokens"),
    Shape("balanced-sift", 8 * M, 128, 4096, source="sift"),
]

OTHER_CARDS = [
    Shape(f"mma-{batch}x{dims}:{clusters}", rows, dims, clusters, batch=batch, target=target)
    for batch, rows, dims, clusters, target in (
        (1, M, 128, 8192, 1.3),
        (1, M, 128, 1024, 1.3),
        (1, M, 256, 1024, 1.3),
        (1, M // 2, 768, 4096, 1.1),
        (1, M, 32, 1024, None),
        (1, M, 64, 257, None),
        (1, M, 192, 1024, None),
        (1, M, 256, 65, None),
        (1, M // 4, 256, 16384, None),
        (1, M // 2, 384, 1024, None),
        (1, M // 2, 512, 257, None),
        (32, M // 32, 256, 500, None),
    )
]

GROUPS = {
    "suite": SUITE,
    "cliffs": CLIFFS,
    "curves": [shape for curve in CURVES.values() for shape in curve],
    "cpu": CPU,
    "loss": LOSS,
    "loss-cpu": [Shape("sift-4k", M, 128, 4096, "float32", source="sift")],
    "large": LARGE,
    "small-calls": SMALL_CALLS,
    "size-limits": SIZE_LIMITS,
    "quantizers": [Shape("codes-1m", M, 128, 256, "float32", source="sift")],
    "quantizers-cpu": [Shape(f"codes-{n}k", 1000 * n, 128, 256, "float32", source="sift") for n in (75, 37)],
    "other-cards": OTHER_CARDS,
}


def select(text: str, own: Iterable[Shape] = ()) -> list[Shape]:
    """The shapes of a comma-separated list of groups, names and sizes. A study's `own` names come first."""
    named = {shape.name: [shape] for group in GROUPS.values() for shape in group} | GROUPS
    named |= {shape.name: [shape] for shape in own}
    return [shape for item in text.split(",") for shape in named.get(item) or [parse_shape(item)]]


def group_of(shape: Shape) -> str:
    return next((name for name, group in GROUPS.items() if any(shape.name == s.name for s in group)), "custom")

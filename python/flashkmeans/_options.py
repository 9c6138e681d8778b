"""Checks options, so that a wrong one is refused by its name."""

from __future__ import annotations

import numbers
import operator
import re
from typing import Any, Literal, TypedDict

from flashkmeans import _core

Metric = Literal["l2", "cosine", "dot"]
Method = Literal["lloyd", "minibatch"]
Empty = Literal["farthest", "keep"]

_MOST_NEAREST = 256


class Tuning(TypedDict, total=False):
    """Switches for tests and measurements. None of them changes a result."""

    kernel: Literal["auto", "wgmma", "mma", "mma_k8"]
    skipping: Literal["auto", "on", "off"] | bool
    search: Literal["auto", "on", "off"] | bool
    changed_rows_only: bool
    overlap: bool
    block_rows: int
    centroid_splits: int


def whole(name: str, value: Any, bits: int = 63) -> int:
    """A count, which may be written as 1e6."""
    try:
        number = operator.index(value)
    except TypeError:
        if not (isinstance(value, numbers.Real) and float(value).is_integer()):
            raise TypeError(f"{name} is {value!r}, but must be a whole number") from None
        number = int(float(value))
    if not 0 <= number < 1 << bits:
        raise ValueError(f"{name} is {value}, but must be from 0 to 2^{bits} - 1")
    return number


def real(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise TypeError(f"{name} is {value!r}, but must be a number") from None


def size(name: str, value: int | str | None) -> int:
    """Bytes; 0 if there is no value."""
    if not isinstance(value, str):
        return whole(name, int(value or 0))
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", value.upper())
    if match is None:
        raise ValueError(f"{name} is '{value}', which is not a size such as 64M or 8G")
    return whole(name, int(float(match[1]) * 1024 ** " KMGT".index(match[2] or " ")))


def switch(value: object) -> str:
    return ("on" if value else "off") if isinstance(value, bool) else str(value)


def nearest_count(nearest: int | None, k: int) -> int:
    """0 if there are to be no lists."""
    if nearest is None:
        return 0
    if not 1 <= (count := whole("nearest", nearest)) <= min(k, _MOST_NEAREST):
        raise ValueError(f"nearest is {count}, but must be from 1 to {_MOST_NEAREST} and at most the {k} clusters")
    return count


def limit_options(max_size: int | None, balance: float | None) -> dict[str, Any]:
    """Empty if there is no size limit."""
    if max_size is None and balance is None:
        return {}
    if max_size is not None and balance is not None:
        raise ValueError("give either max_size or balance, not both")
    if max_size is not None and whole("max_size", max_size) == 0:
        raise ValueError("max_size is 0, but must be at least 1")
    if balance is not None and not 1 <= real("balance", balance) <= 1e9:
        raise ValueError(f"balance is {balance}, but must be from 1 to 1e9")
    return {"max_size": whole("max_size", max_size)} if balance is None else {"balance": float(balance)}


def method_options(method: Method, epochs: float | None, max_iter: int | None) -> dict[str, Any]:
    """`epochs` is 0 where the library chooses."""
    if method not in ("lloyd", "minibatch"):
        raise ValueError(f"method is {method!r}, but must be one of: lloyd minibatch")
    if epochs is not None and method != "minibatch":
        raise ValueError('epochs needs method="minibatch"')
    if epochs is not None and not 0 < real("epochs", epochs) <= 1e9:
        raise ValueError(f"epochs is {epochs}, but must be above 0 and at most 1e9")
    if max_iter is None:
        max_iter = 300 if method == "lloyd" else 0
    return {"method": method, "epochs": float(epochs or 0), "max_iter": whole("max_iter", max_iter, 31)}


def training_options(
    rows: int, *, tol: float, seed: int, n_init: int, empty: Empty, frozen: int, sample: float | str | None
) -> dict[str, Any]:
    """What `fit` and the quantizers have in common, by the names of `make_settings` and of the result file."""
    return {
        "tol": real("tol", tol),
        "seed": whole("seed", seed, 64),
        "n_init": whole("n_init", n_init, 31),
        "empty": str(empty),
        "frozen": whole("frozen", frozen),
        "sample": _sample_rows(sample, rows),
    }


def _sample_rows(sample: float | str | None, rows: int) -> int:
    if sample is None:
        return 0
    if not (isinstance(sample, str) and sample.endswith("%")):
        return whole("sample", sample or 0)
    if not 0 < (percent := real("sample", sample[:-1])) <= 100:
        raise ValueError(f"sample is {sample}, but must be above 0% and at most 100%")
    return max(int(rows * percent / 100 + 0.5), 1)


def make_resources(
    device: str, device_memory: int = 0, host_memory: int = 0, threads: int = 0, tuning: Tuning | None = None
) -> _core.Resources:
    switches: dict[str, object] = {}
    for name, value in (tuning or {}).items():
        if name not in Tuning.__annotations__:
            raise ValueError(f"unknown tuning '{name}'; there are {list(Tuning.__annotations__)}")
        if name in ("kernel", "skipping"):
            switches[name] = switch(value)
        elif name in ("block_rows", "centroid_splits"):
            switches[name] = whole(name, value, 31)
        elif name != "search":  # That one is the engine's.
            switches[name] = bool(value)
    return _core.make_resources(str(device), device_memory, host_memory, threads, **switches)

"""Runs a call across the ranks of a torch.distributed group, so that it succeeds on all of them or on none."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

import numpy as np

from flashkmeans import _core
from flashkmeans._engines import release_idle_engines
from flashkmeans._frameworks import Array

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")

# Every rank raises the same of these, so that their handlers all take the same way.
_KINDS = (MemoryError, _core.Cancelled, ValueError, TypeError, OSError, RuntimeError)
_MESSAGE_BYTES = 1024


class Ranks:
    """The group, for one call. A rank that fails tells the others at their next `meet`.

    While the library runs, it watches for failures itself, and ends on all ranks together.
    """

    def __init__(self, group: Any, rows: object) -> None:
        torch: Any = sys.modules.get("torch")
        if torch is None or not isinstance(group, torch.distributed.ProcessGroup):
            raise TypeError(f"process_group is {group!r}, but must be a torch.distributed group that has this rank")
        self._torch, self._group = torch, group
        self.rank, self.size = int(group.rank()), int(group.size())
        self._ended = False
        self.memory_was_short = False
        # Chosen now, since the library changes the current GPU while it runs.
        if isinstance(rows, torch.Tensor) and rows.is_cuda:
            self.gpu: int | None = rows.get_device()
        else:
            self.gpu = torch.cuda.current_device() if torch.cuda.is_available() else None
        self._carrier = "cpu"
        if "cpu:" not in torch.distributed.get_backend_config(group):
            self._carrier = getattr(group, "bound_device_id", None) or f"cuda:{self.gpu}"

    def sum(self, words: memoryview | Array) -> None:
        """Replaces 64-bit integers in host memory with their sums over the ranks."""
        self._ended = True  # A group that fails cannot carry the news either.
        own = self._torch.frombuffer(words, dtype=self._torch.int64)
        # A collective that times out may still write to its tensor.
        total = own.to(self._carrier, copy=True)
        self._torch.distributed.all_reduce(total, group=self._group)
        own.copy_(total)
        self._ended = False

    def meet(self, count: int = 0, failure: BaseException | None = None) -> int:
        """The sum of the ranks' counts. If one has failed, those that have not raise."""
        has_cause = failure is not None and not isinstance(failure, _core.PeerFailed)
        words = np.zeros(self.size + 1, np.int64)
        words[-1] = count
        if has_cause:
            is_memory = isinstance(failure, self._torch.cuda.OutOfMemoryError)
            kinds = [number for number, kind in enumerate(_KINDS, 1) if is_memory or isinstance(failure, kind)]
            words[self.rank] = min(kinds, default=len(_KINDS))
        self.sum(words)
        if not words[:-1].any():
            return int(words[-1])

        first = int(np.flatnonzero(words)[0])
        text = (str(failure) or type(failure).__name__) if first == self.rank else ""
        message = bytearray(text.encode(errors="replace")[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES, b"\0"))
        self.sum(message)
        self._ended = True
        kind = _KINDS[words[first] - 1]
        self.memory_was_short = kind is MemoryError
        if not has_cause:
            cause = message.rstrip(b"\0").decode(errors="ignore")
            raise kind(f"rank {first} of the process group failed: {cause}") from None
        return 0

    def run(self, call: Callable[[], _Value]) -> _Value:
        try:
            value = call()
        except BaseException as failure:
            if not self._ended:
                self.meet(failure=failure)
            raise
        self.meet()
        return value


def across_ranks(function: Callable[_Arguments, _Value]) -> Callable[_Arguments, _Value]:
    """Gives the function its `process_group` as `Ranks`. Where one rank is short of memory, all try once more."""

    @functools.wraps(function)
    def call(*args: _Arguments.args, **kwargs: _Arguments.kwargs) -> _Value:
        if (group := kwargs.get("process_group")) is None:
            return function(*args, **kwargs)
        rows = args[0] if args else kwargs.get("x")
        ranks = kwargs["process_group"] = Ranks(group, rows)
        try:
            return ranks.run(lambda: function(*args, **kwargs))
        except Exception:
            if not ranks.memory_was_short:
                raise
        release_idle_engines()
        sys.modules["torch"].cuda.empty_cache()
        ranks = kwargs["process_group"] = Ranks(group, rows)
        return ranks.run(lambda: function(*args, **kwargs))

    return call

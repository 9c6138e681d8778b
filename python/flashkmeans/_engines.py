"""Engines keep memory between calls. Any thread can take it from those that are idle."""

from __future__ import annotations

import math
import os
import threading
import weakref
from collections.abc import Callable
from typing import TypeVar

from flashkmeans import _core
from flashkmeans._results import MemoryPlan

_Value = TypeVar("_Value")

# A smaller call is too short to plan twice, and loses little if it streams.
_VALUES_WORTH_PLANNING = 1 << 22

# Unlike a WeakSet, this can be copied while another thread adds to it.
_engines: set[weakref.ref[Engine]] = set()


class Engine:
    """A native engine that threads use in turn."""

    _running: bool
    holds_memory: bool

    def __init__(self, resources: _core.Resources, search: str = "auto") -> None:
        self._native = _core.Engine(resources, search)
        self._reset()
        _engines.add(weakref.ref(self, _engines.discard))

    def use(self, work: Callable[[_core.Engine], _Value]) -> _Value:
        with self._turn:
            if self._running:
                raise RuntimeError("a plan cannot be used from its own progress callback")
            try:
                self._running = self.holds_memory = True
                return work(self._native)
            finally:
                self._running = False

    def release(self) -> None:
        with self._turn:
            self.use(_core.Engine.release)
            self.holds_memory = False

    def release_if_idle(self) -> None:
        if self._turn.acquire(blocking=False):
            try:
                if not self._running:
                    self.release()
            finally:
                self._turn.release()

    @property
    def idles_with_memory(self) -> bool:
        return self.holds_memory and not self._running

    def _reset(self) -> None:
        self._turn = threading.RLock()
        self._running = self.holds_memory = False


def _living_engines() -> list[Engine]:
    return [engine for reference in _engines.copy() if (engine := reference()) is not None]


def release_idle_engines() -> None:
    for engine in _living_engines():
        engine.release_if_idle()


def make_room(native: _core.Engine, rows: _core.Operand, settings: _core.Settings) -> None:
    """A fit that finds too little memory free does not fail: it streams its rows, and is many times slower."""
    if math.prod(rows.shape) >= _VALUES_WORTH_PLANNING and any(other.idles_with_memory for other in _living_engines()):
        plan = MemoryPlan._of(*native.memory_plan(rows, settings))
        if plan.cached_rows or plan.streamed_rows:
            release_idle_engines()


def _forget_other_threads() -> None:
    for engine in _living_engines():
        engine._reset()


os.register_at_fork(after_in_child=_forget_other_threads)

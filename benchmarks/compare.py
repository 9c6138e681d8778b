"""Times contenders against each other on rows in memory."""

import queue
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from statistics import median

from . import entrant
from .arrays import HostArrays
from .contenders import CONTENDERS, OURS
from .data import fingerprint, make_rows
from .referee import Fit, Referee
from .results import Record, describe, log
from .settings import Settings
from .shapes import Shape
from .worker import NotMeasuredError, Worker

WARM_UP_ITERATIONS = 2
"""The first iteration may use other kernels than the rest."""


class MemoryWatch:
    """The most GPU memory that was in use, over all processes, beyond what was in use at the start."""

    def __init__(self, arrays: HostArrays) -> None:
        self.arrays = arrays
        self.before = arrays.used_memory()
        self.peak = None if self.before is None else 0

    def look(self) -> None:
        if self.before is not None:
            self.peak = max(self.peak or 0, (self.arrays.used_memory() or 0) - self.before)


def compile_ahead(names: list[str], shapes: list[Shape], settings: Settings, jobs: int) -> None:
    """Fills Triton's cache on several cores, since the Triton peers compile anew for every shape."""
    tasks: queue.SimpleQueue[tuple[str, Shape]] = queue.SimpleQueue()
    for shape in dict.fromkeys(replace(s, name="", source="normal", iterations=1, target=None) for s in shapes):
        for name in names:
            if CONTENDERS[name].compiles:
                tasks.put((name, shape))

    def work() -> None:
        worker = Worker(settings.limit_seconds)
        with suppress(queue.Empty):
            while True:
                name, shape = tasks.get_nowait()
                with suppress(NotMeasuredError):  # The timed run meets the same error, and reports it.
                    settings.require_time()
                    worker.call(entrant.load, name, shape, settings.device, settings.program)
                    worker.call(entrant.run_once, 1)
                    worker.call(entrant.unload)
        worker.stop()

    with ThreadPoolExecutor(max(jobs, 1)) as pool:
        for done in [pool.submit(work) for _ in range(jobs)]:
            done.result()


@dataclass
class Entry:
    """One contender's progress on one shape."""

    name: str
    worker: Worker
    iterations: int
    runs: int
    samples: list[tuple[float, int]] = field(default_factory=list)
    record: Record = field(default_factory=lambda: {"status": "ok"})
    fit: Fit | None = None

    @property
    def ok(self) -> bool:
        return bool(self.record["status"] == "ok")

    @contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except NotMeasuredError as error:
            self.record |= error.record()


class Comparison:
    """Keeps one process for each contender over all shapes."""

    def __init__(self, names: list[str], settings: Settings, arrays: HostArrays) -> None:
        self.settings = settings
        self.arrays = arrays
        self.workers = {name: Worker(settings.limit_seconds) for name in names}
        self.missing: dict[str, NotMeasuredError] = {}

    def close(self) -> None:
        for worker in self.workers.values():
            worker.stop()
        self.arrays.release()

    def measure(self, shape: Shape) -> Record:
        record: Record = {"shape": shape.record(), "device": self.settings.device}
        entries = [Entry(n, worker, shape.iterations, self.settings.repeats) for n, worker in self.workers.items()]
        try:
            self.settings.require_time()
            referee = Referee(make_rows(shape, self.arrays), shape.clusters, self.arrays)
            wanted = fingerprint(referee.rows, self.arrays)
            self._at_once(entries, lambda entry: self._load(entry, shape, wanted))
            self._in_turn(entries, self._warm_up)
            for _ in range(self.settings.repeats):
                self._in_turn(entries, self._time)
            self._at_once(entries, self._collect)
            record["contenders"] = {entry.name: entry.record for entry in entries}
            record["check"] = self._check(referee, entries, shape)
        except NotMeasuredError as error:
            record |= error.record()
        except Exception as error:  # The referee's own trouble must not lose the timings or the other shapes.
            record |= {"status": "failed", "reason": describe(error)}
        self._at_once(entries, lambda entry: entry.worker.call(entrant.unload))
        return record

    def _in_turn(self, entries: list[Entry], step: Callable[[Entry], None]) -> None:
        for entry in entries:
            if entry.ok:
                with entry.attempt():
                    step(entry)

    def _at_once(self, entries: list[Entry], step: Callable[[Entry], None]) -> None:
        with ThreadPoolExecutor(len(entries)) as pool:
            list(pool.map(lambda entry: self._in_turn([entry], step), entries))

    def _load(self, entry: Entry, shape: Shape, wanted: float) -> None:
        if entry.name in self.missing:
            raise self.missing[entry.name]
        try:
            about = entry.worker.call(entrant.load, entry.name, shape, self.settings.device, self.settings.program)
        except NotMeasuredError as error:
            if error.status == "missing":
                self.missing[entry.name] = error
                entry.worker.stop()
            raise
        if about.pop("fingerprint") != wanted:
            raise NotMeasuredError("failed", "its process made other rows than the referee's")
        entry.record |= about

    def _shorten_if_slow(self, entry: Entry, watch: MemoryWatch) -> None:
        budget = self.settings.slow_seconds
        for _ in range(2):  # The first call may be slow only because it loads libraries.
            seconds = entry.worker.call(entrant.run_once, 1, meanwhile=watch.look)
            if seconds * entry.iterations * (entry.runs + 1) <= budget:
                return
        entry.iterations = max(1, min(entry.iterations, int(budget / seconds)))
        entry.runs = 1
        entry.samples = [(seconds, 1)] if entry.iterations == 1 else []
        entry.record["shortened"] = True

    def _warm_up(self, entry: Entry) -> None:
        self.arrays.release()
        watch = MemoryWatch(self.arrays)
        if CONTENDERS[entry.name].may_be_shortened:
            self._shorten_if_slow(entry, watch)
        warm_up = not entry.record.get("shortened")
        if warm_up:
            # A single timed run has only the warm-up to be compared with.
            iterations = entry.iterations if entry.runs == 1 else min(entry.iterations, WARM_UP_ITERATIONS)
            entry.worker.call(entrant.run_once, iterations, meanwhile=watch.look)
        watch.look()
        entry.record["peak_device_bytes"] = watch.peak
        if warm_up and entry.runs == 1:
            entry.worker.call(entrant.remember)

    def _time(self, entry: Entry) -> None:
        if len(entry.samples) < entry.runs:
            entry.samples.append(entry.worker.call(entrant.run_timed, entry.iterations))
        if len(entry.samples) == 1 < entry.runs:
            entry.worker.call(entrant.remember)

    def _collect(self, entry: Entry) -> None:
        entry.fit, agreement = entry.worker.call(entrant.outcome)
        entry.record |= agreement | {
            "iteration_seconds": median(seconds / ran for seconds, ran in entry.samples),
            "fit_seconds": median(seconds for seconds, _ in entry.samples),
            "iterations": entry.fit.iterations,
            "samples": [seconds for seconds, _ in entry.samples],
        }

    def _check(self, referee: Referee, entries: list[Entry], shape: Shape) -> Record:
        began = time.perf_counter()
        check: Record = {"truth": None}
        ours = next((entry for entry in entries if entry.name == OURS and entry.ok), None)
        if ours and ours.fit:
            with ours.attempt():
                earlier = ours.fit.iterations - 1
                before = ours.worker.call(entrant.centroids_after, earlier) if earlier else None
                check |= referee.check_last_step(ours.fit, before)
        # Without a timed step, assume that float64 runs at a twentieth of the roofline.
        step_seconds = referee.step_seconds or 20 * shape.floor_seconds
        if step_seconds * shape.iterations <= self.settings.check_seconds:
            referee.run_lloyd(shape.iterations)
            check["truth"] = "whole run"
        elif ours and ours.fit and check.get("passed"):
            referee.trust(ours.fit)
            check["truth"] = "last step"
        for entry in entries:
            if entry.ok and entry.fit and entry.iterations == shape.iterations:
                try:
                    entry.record |= referee.judge(entry.fit)
                except ValueError as error:
                    entry.record |= {"status": "failed", "reason": describe(error)}
        log(f"  checked in {time.perf_counter() - began:.1f} s")
        return check

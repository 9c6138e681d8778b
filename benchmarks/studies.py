"""Measurements of flashkmeans against itself, through the Python package. Each job runs in a worker."""

import importlib
import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from statistics import median
from typing import Any

from .arrays import Array, HostArrays, TorchArrays
from .contenders import fit_plan, require
from .data import make_rows
from .entrant import Entrant, arrays_of, most_iterations, steady, timed
from .large import large_run
from .lloyd import Lloyd
from .loss import time_to_loss
from .other_cards import beside_flashlib
from .quantizers import indexes, quantizers
from .results import Record, describe
from .settings import Settings
from .shapes import Shape
from .size_limits import under_a_limit
from .small_calls import small_calls

KERNELS = ("wgmma", "mma", "mma_k8")
CENTROID_SPLITS = (1, 2, 4, 8, 16)
SMALLEST_TILE = 64
"""In centroids. More splits than tiles would repeat a choice."""
ASSIGNMENT_KERNELS = ("filter", "settle")
UPDATE_KERNELS = ("sum_", "sort", "Radix")
EVERY_ROW = {"skipping": "off", "changed_rows_only": False}
ABLATION = {
    "sort-inverse update": EVERY_ROW,
    "changed rows only": {"skipping": "off"},
    "skipping": {},
}


@dataclass(frozen=True)
class Job:
    function: Callable[..., Record]
    """Takes the worker's state, the settings and the subject."""
    subject: Any
    """A shape or a streaming case."""
    ends_worker: bool = False


class Bench:
    """The rows of one shape, and ways to time our fit on them."""

    def __init__(self, state: Record, settings: Settings, shape: Shape) -> None:
        self.arrays: HostArrays = arrays_of(state, settings.device)
        self.arrays.release()
        self.library: Any = importlib.import_module("flashkmeans")
        self.settings = settings
        self.shape = shape
        rows = make_rows(shape, self.arrays)
        self.rows = rows[0] if shape.batch == 1 else rows

    def record(self, **values: Any) -> Record:
        return {"shape": self.shape.record()} | values

    def host_rows(self) -> Array:
        return self.rows.cpu() if isinstance(self.arrays, TorchArrays) else self.rows

    def plan(self, **options: Any) -> Any:
        return self.library.Plan(**{"device": self.arrays.device} | options)

    def fit(self, plan: Any, iterations: int | None = None, rows: Array = None) -> tuple[float, Any]:
        rows = self.rows if rows is None else rows
        start = rows[..., : self.shape.clusters, :]
        return timed(self.arrays, lambda: fit_plan(plan, rows, start, iterations or self.shape.iterations))

    def median_of(self, sample: Callable[[], float]) -> float:
        return median(steady(sample) for _ in range(self.settings.repeats))

    def iteration_seconds(self, plan: Any, iterations: int | None = None, rows: Array = None) -> float:
        ran = most_iterations(self.fit(plan, iterations, rows)[1].iterations)
        return self.median_of(lambda: self.fit(plan, iterations, rows)[0]) / ran

    def gpu(self) -> Any:
        """The torch module."""
        require(self.arrays.device == "cuda", "it needs a GPU")
        assert isinstance(self.arrays, TorchArrays)
        return self.arrays.torch

    def kernel_seconds(self, tuning: Record) -> tuple[Record, Any]:
        """GPU time an iteration, by stage and by kernel."""
        torch, plan = self.gpu(), self.plan(tuning=tuning)
        self.fit(plan)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            result = self.fit(plan)[1]
        kernels: dict[str, float] = defaultdict(float)
        for event in profile.events():
            if event.device_type == torch.autograd.DeviceType.CUDA:
                kernels[kernel_name(event.name)] += event.time_range.elapsed_us() / 1e6
        ran = most_iterations(result.iterations)
        return by_stage({name: seconds / ran for name, seconds in kernels.items()}), result


def kernel_name(signature: str) -> str:
    """Without the return type, the namespaces and the arguments, whose types may name other stages."""
    qualified = signature.replace("(anonymous namespace)", "").split("(")[0].split("<")[0]
    return qualified.split("::")[-1].strip().removeprefix("void ")


def by_stage(kernels: dict[str, float]) -> Record:
    stages = {"assignment": 0.0, "update": 0.0, "other": 0.0}
    for name, seconds in kernels.items():
        assigns, updates = (any(word in name for word in words) for words in (ASSIGNMENT_KERNELS, UPDATE_KERNELS))
        stages["assignment" if assigns else "update" if updates else "other"] += seconds
    require(stages["assignment"] > 0, f"the profiler saw no assignment kernel among {sorted(kernels)}", "failed")
    return stages | {"kernels": dict(sorted(kernels.items(), key=lambda item: -item[1]))}


def first_call(state: Record, settings: Settings, shape: Shape) -> Record:
    """The worker is new, so the CUDA context exists but none of our code has run."""
    bench = Bench(state, settings, shape)
    first = bench.fit(bench.library)[0]
    return bench.record(first_seconds=first, warm_seconds=bench.median_of(lambda: bench.fit(bench.library)[0]))


def seeding(state: Record, settings: Settings, shape: Shape) -> Record:
    bench = Bench(state, settings, shape)
    plan = bench.plan()

    def seeded() -> float:
        return timed(bench.arrays, lambda: plan.fit(bench.rows, shape.clusters, max_iter=1, relabel=False))[0]

    seeded()
    turns = [(seeded(), bench.fit(plan, 1)[0], bench.fit(plan, 10)[0]) for _ in range(settings.repeats)]
    with_seeding, without, ten_iterations = map(median, zip(*turns, strict=True))
    return bench.record(seeding_seconds=with_seeding - without, ten_iterations_seconds=ten_iterations)


def skew(state: Record, settings: Settings, shape: Shape) -> Record:
    bench = Bench(state, settings, shape)
    balanced, _ = bench.kernel_seconds(EVERY_ROW)
    # All but every hundredth row move far away, and take only the first of the starting centroids with them.
    bench.rows[0] += 8
    bench.rows[shape.clusters :] += 8
    bench.rows[shape.clusters :: 100] -= 8
    skewed, result = bench.kernel_seconds(EVERY_ROW)
    return bench.record(balanced=balanced, skewed=skewed, largest_share=int(result.counts.max()) / shape.rows)


def sweep(state: Record, settings: Settings, shape: Shape) -> Record:
    bench = Bench(state, settings, shape)
    bench.gpu()
    rule = bench.plan()
    labels = bench.fit(rule)[1].labels
    best, best_plan = math.inf, rule
    choices: list[Record] = []
    for kernel in KERNELS:
        for splits in (count for count in CENTROID_SPLITS if count // 2 * SMALLEST_TILE < shape.clusters):
            choice: Record = {"kernel": kernel, "centroid_splits": splits}
            try:
                plan = bench.plan(tuning=dict(choice))
                first, result = bench.fit(plan)
            except ValueError as error:
                choices.append(choice | {"refused": describe(error)})
                continue
            seconds = min(first, bench.fit(plan)[0]) / most_iterations(result.iterations)
            if seconds < 1.5 * best:  # Two runs are enough for a choice that plainly loses.
                seconds = bench.iteration_seconds(plan)
            if seconds < best:
                best, best_plan = seconds, plan
            choices.append(choice | {"iteration_seconds": seconds, "same": bool((result.labels == labels).all())})
    # The least of many noisy times is too low, so the winner and the rule are timed again, in turns.
    turns = [[bench.iteration_seconds(plan) for plan in (rule, best_plan)] for _ in range(settings.repeats)]
    rule_seconds, best_seconds = map(median, zip(*turns, strict=True))
    return bench.record(rule_seconds=rule_seconds, best_seconds=min(best_seconds, rule_seconds), choices=choices)


def ablation(state: Record, settings: Settings, shape: Shape) -> Record:
    bench = Bench(state, settings, shape)
    host = bench.host_rows()
    steps = {"CPU back end": bench.fit(bench.plan(device="cpu"), 1, host)[0]}

    plain = Entrant("plain", shape, bench.arrays, settings.program)
    plain.time(1)
    steps["plain baseline"] = plain.time(1)
    lloyd, rows, start = Lloyd(bench.arrays, "float32"), plain.rows[0], plain.start[0]
    assignment, labels = timed(bench.arrays, lambda: lloyd.assign(rows, start))
    update = timed(bench.arrays, lambda: lloyd.update(rows, labels, start))[0]

    for name, tuning in ABLATION.items():
        steps[name] = bench.iteration_seconds(bench.plan(tuning=tuning))
    return bench.record(steps=steps, plain={"assignment": assignment, "update": update})


def kernels(state: Record, settings: Settings, shape: Shape) -> Record:
    bench = Bench(state, settings, shape)
    return bench.record(every_row=bench.kernel_seconds(EVERY_ROW)[0], default=bench.kernel_seconds({})[0])


def overlap(state: Record, settings: Settings, shape: Shape) -> Record:
    """Host rows under a small device budget, with K chosen so that copying and computing take about equally long."""
    bench = Bench(state, settings, shape)
    bench.gpu()
    pageable = bench.host_rows()
    pinned = pageable.pin_memory()
    copy_rate = shape.bytes / min(timed(bench.arrays, lambda: pinned.to("cuda"))[0] for _ in range(3))
    times: Record = {}
    for name, host, switch in (("in_turn", pinned, False), ("overlapped", pinned, True), ("pageable", pageable, True)):
        plan = bench.plan(device_memory=shape.bytes // 3, tuning={"overlap": switch, "skipping": "off"})
        bench.fit(plan, 2, host)
        result = bench.fit(plan, None, host)[1]
        times[f"{name}_seconds"] = median(result.seconds.iterations[1:])
    copied = shape.bytes * (1 - result.memory.resident_rows / shape.rows)
    compute = bench.iteration_seconds(bench.plan(tuning={"skipping": "off"}))
    return bench.record(**times, copy_seconds=copied / copy_rate, compute_seconds=compute)


def crossover(state: Record, settings: Settings, shape: Shape) -> Record:
    """Rows and results on the host, so the GPU pays for the transfers."""
    bench = Bench(state, settings, shape)
    bench.gpu()
    host = bench.host_rows()
    seconds = {device: bench.iteration_seconds(bench.plan(device=device), None, host) for device in ("cpu", "cuda")}
    return bench.record(cpu_seconds=seconds["cpu"], gpu_seconds=seconds["cuda"])


@dataclass(frozen=True)
class Study:
    function: Callable[..., Record]
    shapes: str
    """The default, as for --shapes."""
    new_worker_for_each: bool = False


STUDIES = {
    "loss": Study(time_to_loss, "loss"),
    "loss-cpu": Study(time_to_loss, "loss-cpu"),
    "large": Study(large_run, "large", new_worker_for_each=True),
    "small-calls": Study(small_calls, "small-calls"),
    "other-cards": Study(beside_flashlib, "other-cards"),
    "size-limits": Study(under_a_limit, "size-limits"),
    "quantizers": Study(quantizers, "quantizers"),
    "quantizers-cpu": Study(quantizers, "quantizers-cpu"),
    "indexes": Study(indexes, "codes-75k"),
    "first-call": Study(first_call, "online,paper-8k", new_worker_for_each=True),
    "seeding": Study(seeding, "1Mx128:8192:float16,1Mx128:65536:float16"),
    "skew": Study(skew, "paper-8m"),
    "sweep": Study(sweep, "cliffs,paper-8k,video,odd,online"),
    "ablation": Study(ablation, "paper-8k,sift"),
    "kernels": Study(kernels, "paper-8k,sift"),
    "overlap": Study(overlap, "4Mx128:8192:float16"),
    "crossover": Study(crossover, ",".join(f"{1 << n}x32:16" for n in range(6, 21, 2))),
}

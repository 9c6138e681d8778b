"""fit, assign, and the plans that they run on."""

from __future__ import annotations

import inspect
import os
import re
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, NamedTuple, ParamSpec, TypeVar

from flashkmeans import _core
from flashkmeans._engines import Engine, make_room, release_idle_engines
from flashkmeans._frameworks import NUMPY, Array, adopt, known_framework
from flashkmeans._inputs import Data, Model, given_prices, open_data, open_model
from flashkmeans._options import (
    Empty,
    Method,
    Metric,
    Tuning,
    limit_options,
    make_resources,
    method_options,
    nearest_count,
    size,
    switch,
    training_options,
    whole,
)
from flashkmeans._ranks import Ranks, across_ranks
from flashkmeans._reading import NO_LIMITS, Limits, Reading, Unpack, warn
from flashkmeans._results import MemoryPlan, OnProgress, Result, relay
from flashkmeans._values import import_in_place

_Arguments = ParamSpec("_Arguments")
_Value = TypeVar("_Value")

_SEEDINGS = ("kmeans++", "k-means++", "random")
_PLAIN_ASSIGNMENT = {
    "by_prices": False,
    "command": "assign",
    "metric": "l2",
    "init": "file",
    "weighted": False,
    "columns": (),
    "shards": (),
}


@across_ranks
def fit(
    x: Array,
    k: int | None = None,
    *,
    method: Method = "lloyd",
    epochs: float | None = None,
    init: str | Array = "kmeans++",
    max_iter: int | None = None,
    tol: float = 1e-4,
    seed: int = 0,
    n_init: int = 1,
    metric: Metric | None = None,
    weights: Array = None,
    empty: Empty = "farthest",
    frozen: int = 0,
    sample: float | str | None = None,
    max_size: int | None = None,
    balance: float | None = None,
    relabel: bool = True,
    distances: bool = False,
    nearest: int | None = None,
    group: bool = False,
    row_offsets: Sequence[int] | Array = None,
    on_progress: OnProgress | None = None,
    device: Device = "auto",
    process_group: Any = None,
    **reading: Unpack[Reading],
) -> Result:
    """Clusters rows, by default with the result of Lloyd's algorithm in float64.

    Args:
        x: N x D, or B x N x D for B independent problems; a table, a path, a list of paths, or
            anything with a shape and row slices.
        k: The number of clusters. Optional if `init` holds all centroids.
        method: "minibatch" trains far sooner. Its labels are as exact, and its bits as repeatable.
        epochs: With "minibatch", the rows visited, as a multiple of N. The default follows from the shape.
        init: "kmeans++", "random", or centroids as an array, a result or a path. k-means++ adds any that are missing.
        max_iter: The most Lloyd iterations: by default 300, and none after "minibatch".
        tol: Stop once the summed squared shift of the centroids is at most this times the mean column variance.
        seed: The same rows, options and seed give the same bits on any hardware.
        n_init: Keep the best of this many runs.
        metric: "l2" by default. "cosine" scales rows and centroids to unit length, "dot" only centroids.
        weights: One for each row, as an array or a path.
        empty: Whether empty clusters take the farthest rows or stay where they are.
        frozen: This many leading centroids of `init` never move.
        sample: Train on this many seeded rows, or on a share such as "10%", then label all.
        max_size: The most rows that a cluster may have. The inertia is within 1% of the least that this allows for
            the centroids, and the result has `prices`. It needs `relabel`, and takes no weights.
        balance: The same limit as a multiple of the mean size, such as 1.05.
        relabel: False saves the last pass: labels then date from before the centroids' last move. After
            "minibatch" alone there are then no labels or counts, and the inertia is an estimate.
        distances: Also return each row's squared distance.
        nearest: Also return this many nearest centroids for each row, up to 256, as `nearest` and
            `nearest_distances`. It needs `relabel`.
        group: Also return the rows grouped by cluster, as `order` and `offsets`.
        row_offsets: B + 1 ascending row numbers that cut an N x D `x` into problems of different sizes.
        on_progress: Called with a `Progress`. Returning False raises `Cancelled`.
        device: "auto", "cpu", "cuda", "cuda:1", "cuda:0,1", "cuda:all", or a `Plan`.
        process_group: A torch.distributed group whose ranks all make this call, each with its own rows.
        reading: The command's reading options: `dataset`, `columns`, `drop_columns` and so on.
    """
    seeding, model = split_init(init)
    data = open_rows(x, reading, model.names if model else (), device, row_offsets)
    problems, rows, dims = _sizes(data, row_offsets)
    all_rows = process_group.meet(rows[-1]) if process_group else rows[-1]
    start = data.companion(model.centroids) if model else None
    start_rows = start.shape[-2] if start else 0
    if k is None and start is None:
        raise ValueError("give k, or starting centroids as init")
    k = start_rows if k is None else whole("k", k)
    if not 1 <= k <= all_rows:
        raise ValueError(f"k is {k}, but must be from 1 to the number of rows, {all_rows}")
    if metric is None and model and model.metric not in ("l2", None):
        warn([f'init was made with metric="{model.metric}"; this run uses "l2"'])

    run = training_options(all_rows, tol=tol, seed=seed, n_init=n_init, empty=empty, frozen=frozen, sample=sample)
    limit = limit_options(max_size, balance)
    run |= method_options(method, epochs, max_iter)
    run |= limit
    labels = bool(method == "lloyd" or relabel or run["max_iter"] or run["n_init"] > 1 or run["sample"])
    if not labels and (distances or group):
        raise ValueError('distances and group need labels, which method="minibatch" lacks with relabel=False')
    if (listed := nearest_count(nearest, k)) and not relabel:
        raise ValueError("nearest needs the last pass, which relabel=False skips")
    run["metric"] = str(metric or "l2")
    settings = _core.make_settings(
        k,
        seeding,
        start,
        weights=data.weights(weights, rows),
        relabel=bool(relabel),
        on_progress=relay(on_progress),
        nearest=listed,
        **run,
    )
    run["command"], run["start_rows"], run["weighted"] = "fit", start_rows, weights is not None
    run["init"] = "file" if start_rows == k else seeding.replace("-", "")
    shape, limited = (*problems, k, dims), bool(limit)
    result = _run(
        device, data, None, settings, rows, shape, distances, group, listed, limited, process_group, run, labels
    )
    if method == "minibatch" and epochs is None and row_offsets is None:
        run["epochs"] = _core.default_epochs(min(run["sample"] or all_rows, all_rows), dims, k, **limit)
    return result


@across_ranks
def assign(
    x: Array,
    centroids: Array,
    *,
    metric: Metric | None = None,
    weights: Array = None,
    max_size: int | None = None,
    balance: float | None = None,
    prices: bool | Array = None,
    distances: bool = False,
    nearest: int | None = None,
    group: bool = False,
    row_offsets: Sequence[int] | Array = None,
    on_progress: OnProgress | None = None,
    device: Device = "auto",
    process_group: Any = None,
    **reading: Unpack[Reading],
) -> Result:
    """Labels each row with its nearest centroid. The options are as in `fit`.

    `centroids` is K x D, B x K x D, a path or a `Result`. A result, also in a file, gives the default `metric`, and
    named columns are matched to its own.

    With `prices`, a row's label has the least distance plus price. Give one for each cluster, or True for those of a
    result that had a size limit.
    """
    is_plain = metric is weights is max_size is balance is prices is nearest is row_offsets is on_progress is None
    is_plain = is_plain and not (distances or group or process_group or reading) and device == "auto"
    if is_plain and (result := _assign_on_gpu(x, centroids)) is not None:
        return result
    model = open_model(centroids)
    if metric is None and model.metric is None:
        raise ValueError("this result does not record its metric; give metric=")
    data = open_rows(x, reading, model.names, device, row_offsets)
    problems, rows, dims = _sizes(data, row_offsets)
    given = data.companion(model.centroids)
    chosen_metric = str(metric or model.metric)
    k = given.shape[-2]
    listed = nearest_count(nearest, k)
    limit = limit_options(max_size, balance)
    charged = [] if prices is None else given_prices(prices, centroids, [(k,), (*problems, k)])
    settings = _core.make_settings(
        metric=chosen_metric,
        weights=data.weights(weights, rows),
        on_progress=relay(on_progress),
        nearest=listed,
        prices=charged,
        **limit,
    )
    run = {
        **_PLAIN_ASSIGNMENT,
        **limit,
        "by_prices": bool(charged),
        "metric": chosen_metric,
        "start_rows": k,
        "weighted": weights is not None,
    }
    shape = (*problems, k, dims)
    return _run(device, data, given, settings, rows, shape, distances, group, listed, bool(limit), process_group, run)


def _assign_on_gpu(x: Array, centroids: Array) -> Result | None:
    """`assign` with no options, whose general way takes longer than a small call's kernels.

    None unless both arrays can be read as they are, on one GPU. Also None if memory is short.
    """
    if (framework := known_framework(x)) is None or framework is NUMPY or type(centroids) is not type(x):
        return None
    if x.ndim not in (2, 3) or centroids.ndim not in (2, 3):
        return None
    rows, given = import_in_place(x, framework), import_in_place(centroids, framework)
    if rows is None or given is None or not 0 <= rows.gpu == given.gpu:
        return None
    framework.refuse_capture()
    *problems, count, dims = rows.shape
    k = given.shape[-2]
    record = {**_PLAIN_ASSIGNMENT, "start_rows": k}

    def work(engine: _core.Engine) -> Result:
        empty, address = framework.empty, framework.address
        wide, counts = empty(x, (*problems, k, dims), "float64"), empty(x, (*problems, k), "int64")
        labels = empty(x, (*problems, count), "int32")
        addresses = [address(wide), address(counts), address(labels) or address(wide), 0, 0, 0, 0, 0, 0]
        report = engine.run(rows, given, _core.make_settings(), framework.stream(x), addresses)
        return Result(wide, counts, labels, None, None, None, report, record)

    try:
        return _use_idle_engine(f"cuda:{rows.gpu}", work)
    except (MemoryError, framework.memory_error()):
        return None


def release_memory() -> None:
    """Frees the device memory, host memory and threads that are kept for later calls, those of idle plans too."""
    _idle_engines.clear()
    release_idle_engines()


def _on_this_plan(function: Callable[_Arguments, Result]) -> Callable[Concatenate[Plan, _Arguments], Result]:
    alone: Callable[_Arguments, Result] = inspect.unwrap(function)  # Without `across_ranks`, which is one more call.

    def method(self: Plan, /, *args: _Arguments.args, **kwargs: _Arguments.kwargs) -> Result:
        if kwargs.setdefault("device", self) is not self:
            raise TypeError("a plan has its own device")
        return (function if "process_group" in kwargs else alone)(*args, **kwargs)

    method.__doc__ = f"`flashkmeans.{function.__name__}` on this plan."
    return method


class Plan:
    """A device, budgets and threads. It keeps its memory between calls, until another call is short of it.

    Budgets are bytes, or sizes such as "8G". Threads that share a plan take turns.
    """

    def __init__(
        self,
        device: str = "auto",
        *,
        device_memory: int | str | None = None,
        host_memory: int | str | None = None,
        threads: int | None = None,
        tuning: Tuning | None = None,
    ) -> None:
        self._limits = Limits(size("host_memory", host_memory), whole("threads", threads or 0, 31))
        self._resources = make_resources(device, size("device_memory", device_memory), *self._limits, tuning)
        self._engine = Engine(self._resources, switch((tuning or {}).get("search", "auto")))

    fit = _on_this_plan(fit)
    assign = _on_this_plan(assign)

    def memory_plan(
        self,
        x: Array,
        k: int,
        *,
        method: Method = "lloyd",
        epochs: float | None = None,
        nearest: int | None = None,
        max_size: int | None = None,
        balance: float | None = None,
        **reading: Unpack[Reading],
    ) -> MemoryPlan:
        """Where `fit` would keep the rows. It clusters none of them."""
        data = open_rows(x, reading, (), self)
        k = whole("k", k)
        options = method_options(method, epochs, None) | limit_options(max_size, balance)
        settings = _core.make_settings(k, nearest=nearest_count(nearest, k), **options)
        return MemoryPlan._of(*self._engine.use(lambda engine: engine.memory_plan(data.operand, settings)))

    def release_memory(self) -> None:
        """Frees what the plan holds. It can still be used."""
        self._engine.release()


class AutoDevice(NamedTuple):
    """As "auto", with a limit on the threads."""

    threads: int


Device = str | Plan | AutoDevice

# A running call holds its engine itself, so every thread and nested call gets its own.
_idle_engines: dict[str | AutoDevice, list[Engine]] = {}


def _use_idle_engine(device: str | AutoDevice, work: Callable[[_core.Engine], Result], keep: bool = True) -> Result:
    try:
        engine = _idle_engines[device].pop()
    except (KeyError, IndexError):
        engine = Engine(resources_of(device))
    try:
        result = engine.use(work)
    except BaseException:
        engine.release()  # The traceback would keep it alive.
        raise
    if keep:
        _idle_engines.setdefault(device, []).append(engine)
    return result


def _run(
    device: Device,
    data: Data,
    centroids: _core.Operand | None,
    settings: _core.Settings,
    rows: tuple[int, ...],
    centroid_shape: tuple[int, ...],
    distances: bool,
    group: bool,
    nearest: int,
    limited: bool,
    ranks: Ranks | None,
    record: dict[str, Any],
    labels: bool = True,
) -> Result:
    """`record` is what a result file is to say about the run."""
    clusters = centroid_shape[:-1]
    like, empty, address = data.array, data.framework.empty, data.framework.address

    def work(engine: _core.Engine) -> Result:
        arrays = (
            empty(like, centroid_shape, "float64"),
            empty(like, clusters, "int64") if labels else None,
            empty(like, rows, "int32") if labels else None,
            empty(like, rows, "float64") if distances else None,
            empty(like, rows, "int64") if group else None,
            empty(like, (*clusters[:-1], clusters[-1] + 1), "int64") if group else None,
            empty(like, (*rows, nearest), "int32") if nearest else None,
            empty(like, (*rows, nearest), "float64") if nearest else None,
            empty(like, clusters, "float64") if limited else None,
        )
        if centroids is None:
            make_room(engine, data.operand, settings)
        # An array of no rows may have no address, which would mean that it is not wanted.
        addresses = [0 if array is None else address(array) or address(arrays[0]) for array in arrays]
        stream = data.stream()
        if ranks:
            ranks.meet()
        report = engine.run(data.operand, centroids, settings, stream, addresses, ranks)
        return Result(*arrays[:6], report, record, *arrays[6:])

    def attempt() -> Result:
        if isinstance(device, Plan):
            return device._engine.use(work)
        gpu = data.operand.gpu
        if gpu < 0 and ranks and device == "auto" and ranks.gpu is not None and _core.gpus():
            gpu = ranks.gpu
        name = device if isinstance(device, AutoDevice) else str(device)
        # A file may have filled all the memory there is, and allocating is cheap beside reading.
        return _use_idle_engine(f"cuda:{gpu}" if name == "auto" and gpu >= 0 else name, work, data.array is not None)

    record["columns"], record["shards"] = data.names, ()
    result = attempt() if ranks else retry_if_memory_is_short(data, attempt)
    if data.files is not None:
        data.verify_unchanged()
        data.restore_skipped_rows(result)
        record["shards"] = data.files.shards
    if not labels:  # Otherwise they tell these.
        stored_rows = rows[-1] if data.kept is None else len(data.kept)
        record.update(rows=stored_rows, skipped_rows=stored_rows - rows[-1])
    return result


def retry_if_memory_is_short(data: Data, attempt: Callable[[], _Value]) -> _Value:
    """Idle plans and the framework's cache may each hold what the other needs."""
    try:
        return attempt()
    except (MemoryError, data.framework.memory_error()):
        pass  # Leaving the handler drops the traceback, and with it the outputs of the attempt.
    release_memory()
    data.framework.release_cache()
    return attempt()


def resources_of(device: Device) -> _core.Resources:
    if isinstance(device, AutoDevice):
        return make_resources("auto", threads=device.threads)
    return device._resources if isinstance(device, Plan) else make_resources(device)


def open_rows(x: Array, reading: Reading, names: Sequence[str], device: Device, row_offsets: object = None) -> Data:
    limits = device._limits if isinstance(device, Plan) else NO_LIMITS
    return open_data(x, reading, model_names=names, limits=limits, may_stream=row_offsets is None)


def split_init(init: str | Array) -> tuple[str, Model | None]:
    """The name of the seeding, and the centroids that are given."""
    if isinstance(init, str) and (init in _SEEDINGS or not (re.search(r"[./]", init) or os.path.exists(init))):
        return init, None
    return "kmeans++", open_model(init)


def _sizes(data: Data, row_offsets: Sequence[int] | Array) -> tuple[tuple[int, ...], tuple[int, ...], int]:
    """The leading axis of per-problem outputs if there is one, the shape of per-row outputs, and D."""
    shape = tuple(data.operand.shape)
    if row_offsets is None:
        return shape[:-2], shape[:-1], shape[-1]
    offsets, framework = adopt(row_offsets)
    if data.array is None or len(shape) != 2 or offsets.ndim != 1 or len(offsets) < 2:
        raise ValueError("row_offsets must be B + 1 row numbers, and x an N x D array")
    data.operand.split([whole("a row offset", offset) for offset in framework.to_numpy(offsets).tolist()])
    return (len(offsets) - 1,), shape[:-1], shape[-1]

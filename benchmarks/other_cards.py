"""The kernels of cards other than Hopper, beside flashlib held to the same instruction, `mma.sync`."""

import os
from functools import partial
from statistics import median
from typing import Any

from .arrays import Array
from .contenders import OURS, Ours, fit_plan
from .entrant import TURN_SECONDS, Entrant, arrays_of, steady
from .referee import Fit, Referee
from .results import Record
from .settings import Settings
from .shapes import Shape
from .tables import Cells, is_ok, markdown, ms, of_study, place_of, times, why_not, yes
from .worker import NotMeasuredError

STUDY = "other-cards"
PEER = "flashlib"


class OursOnMma(Ours):
    plan: Any = None

    def fit(self, rows: Array, start: Array, iterations: int) -> Fit:
        if self.plan is None:
            self.plan = self.library.Plan(device=self.arrays.device, tuning={"kernel": "mma", "skipping": "off"})
        result = fit_plan(self.plan, rows, start, iterations)
        return Fit(result.centroids, result.iterations, result.labels)


def last_step_right(ours: Entrant) -> bool:
    shape, fit = ours.shape, ours.result()
    before = None
    if fit.iterations > 1:
        ours.time(fit.iterations - 1)
        before = ours.result()
    referee = Referee(ours.rows.reshape(shape.batch, shape.rows, shape.dims), shape.clusters, ours.arrays)
    return bool(referee.check_last_step(fit, before)["passed"])


def beside_flashlib(state: Record, settings: Settings, shape: Shape) -> Record:
    """Its worker must not have compiled the peer's kernels before."""
    os.environ["DISABLE_MMA_V3"] = "1"  # Triton then leaves out wgmma.
    arrays = arrays_of(state, settings.device)
    arrays.release()
    ours = Entrant(OURS, shape, arrays, settings.program)
    ours.contender = OursOnMma(arrays, settings.program)
    entrants = {OURS: ours}
    record: Record = {"shape": shape.record()}
    try:
        entrants[PEER] = Entrant(PEER, shape, arrays, settings.program)
    except (NotMeasuredError, ModuleNotFoundError) as error:
        record["no_peer"] = error.reason if isinstance(error, NotMeasuredError) else "not installed"

    for entrant in entrants.values():
        entrant.time(shape.iterations)
    calls = [partial(entrant.time, shape.iterations) for entrant in entrants.values()]
    turns = [[steady(call, TURN_SECONDS) for call in calls] for _ in range(settings.repeats)]
    record["iteration_seconds"] = {
        name: median(samples) / entrant.result().iterations
        for (name, entrant), samples in zip(entrants.items(), zip(*turns, strict=True), strict=True)
    }
    return record | {"labels_right": last_step_right(ours)}


def _row(record: Record) -> Cells:
    if not is_ok(record):
        return [f"`{record['name']}`", why_not(record)]
    shape = Shape(**record["shape"])
    ours, theirs = (record["iteration_seconds"].get(name) for name in (OURS, PEER))
    peer = [ms(theirs), times(theirs / ours)] if theirs else [record["no_peer"], ""]
    target = f"{shape.target:g}x" if shape.target else ""
    return [shape.size, f"{shape.clusters:,}", ms(ours), *peer, target, yes(record["labels_right"])]


def by_study(records: list[Record]) -> dict[str, str]:
    found = of_study(records, STUDY)
    table = markdown(["B x N x D", "K", OURS, PEER, "Ratio", "Target", "Labels right"], map(_row, found))
    return {STUDY: f"{table}\n\nMilliseconds an iteration, on {place_of(found)}."} if found else {}

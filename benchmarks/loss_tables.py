"""Tables of the time to a loss."""

from statistics import geometric_mean

from .loss import LLOYD, MINIBATCH
from .results import Record
from .shapes import Shape
from .tables import figure, is_ok, markdown, of_study, place_of, times, why_not, yes


def seconds_to_bar(record: Record, name: str) -> float | None:
    return min((point["seconds"] for point in record["curves"][name] if point["loss"] <= record["bar"]), default=None)


def peers_of(record: Record) -> list[str]:
    return [name for name in record["curves"] if name not in (LLOYD, MINIBATCH)]


def _over_bar(record: Record, point: Record) -> str:
    return f"{point['loss'] / record['bar'] - 1:+.2%}"


def _time_cell(record: Record, name: str) -> str:
    if name not in record["curves"]:
        return str(record["troubles"].get(name, ""))
    last = record["curves"][name][-1]
    return figure(seconds_to_bar(record, name)) or f"still {_over_bar(record, last)} at {figure(last['seconds'])}"


def _lead(record: Record) -> float | None:
    ours = seconds_to_bar(record, MINIBATCH)
    peer = min(filter(None, (seconds_to_bar(record, name) for name in peers_of(record))), default=None)
    return peer / ours if ours and peer else None


def to_the_bar(records: list[Record]) -> str:
    names = list({name: None for r in records if is_ok(r) for name in (*r["curves"], *r["troubles"])})
    rows = []
    for record in records:
        if not is_ok(record):
            rows.append([f"`{record['name']}`", why_not(record)])
            continue
        shape = Shape(**record["shape"])
        cells = [_time_cell(record, name) for name in names]
        rows.append([f"`{shape.name}`", shape.size, f"{shape.clusters:,}", *cells, times(_lead(record))])
    table = markdown(["Case", "Rows x dimensions", "Clusters", *names, "Lead over the best peer"], rows)
    leads = [lead for record in records if is_ok(record) and (lead := _lead(record))]
    mean = f" The geometric mean of the leads is {times(geometric_mean(leads))}." if len(leads) > 1 else ""
    return f"{table}\n\nSeconds to the held-out loss of 25 Lloyd iterations, on {place_of(records)}.{mean}"


def by_default(records: list[Record]) -> str:
    rows = []
    for record in filter(is_ok, records):
        twice = [point for name in peers_of(record) for point in record["curves"][name] if point["work"] == 2]
        best = min(twice, key=lambda point: point["loss"], default=None)
        cells = [cell for p in (record["default"], best) if p for cell in (figure(p["seconds"]), _over_bar(record, p))]
        rows.append([f"`{record['name']}`", *cells])
    return markdown(
        ["Case", "Default epochs: seconds", "Loss over the bar", "Best peer at 2 epochs: seconds", "Loss over the bar"],
        rows,
    )


def large_runs(records: list[Record]) -> str:
    def cells(r: Record) -> list[str]:
        shape, phases = Shape(**r["shape"]), r["phase_seconds"]
        over = _over_bar(r, r) if "bar" in r else ""
        seconds = [figure(value) for value in (r["command_seconds"], phases["iterating"], phases["labelling"])]
        return [shape.size, f"{shape.clusters:,}", figure(r["epochs"]), *seconds, over, yes(r.get("last_labels_right"))]

    header = [
        "Case",
        "Rows x dimensions",
        "Clusters",
        "Epochs",
        "Command, s",
        "Training, s",
        "Labelling, s",
        "Loss over the bar",
        "Labels right",
    ]
    table = markdown(header, ([f"`{r['name']}`", *(cells(r) if is_ok(r) else [why_not(r)])] for r in records))
    return f"{table}\n\nOn {place_of(records)}."


def by_study(records: list[Record]) -> dict[str, str]:
    renderers = (
        ("loss", "loss", to_the_bar),
        ("loss-default", "loss", by_default),
        ("loss-cpu", "loss-cpu", to_the_bar),
        ("large", "large", large_runs),
    )
    return {name: render(found) for name, study, render in renderers if (found := of_study(records, study))}

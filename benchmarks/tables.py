"""Markdown tables of the records."""

from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean
from typing import Any

from .contenders import CONTENDERS, OURS
from .results import Record
from .shapes import Shape

Cells = list[str]
COMPARISONS = ("suite", "cliffs", "curves", "custom", "cpu")


def markdown(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *([*row, *[""] * (len(header) - len(row))] for row in rows)]
    return "\n".join("| " + " | ".join(cell.replace("|", "/") for cell in line) + " |" for line in lines)


def figure(value: float | None, unit: float = 1, suffix: str = "") -> str:
    """Three significant digits."""
    if value is None:
        return ""
    value /= unit
    return (f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}" if value else "0") + suffix


def ms(seconds: float | None) -> str:
    return figure(seconds, 1e-3)


def times(ratio: float | None) -> str:
    return figure(ratio, 1, "x")


def percent(share: float | None) -> str:
    return figure(share, 0.01, "%")


def yes(value: bool | None) -> str:
    return "" if value is None else "yes" if value else "**no**"


def is_ok(record: Record) -> bool:
    return bool(record.get("status", "ok") == "ok")


def why_not(record: Record) -> str:
    return f"{record['status']}: {record['reason']}"


def of_study(records: list[Record], study: str) -> list[Record]:
    return [record for record in records if record["study"] == study]


def with_imports(records: list[Record]) -> list[Record]:
    """Enters outside timings from the same model of GPU where the harness has none for that peer."""
    merged = []
    for record in records:
        if "contenders" in record:
            record = record | {"contenders": dict(record["contenders"])}
            for outside in of_study(records, "imported"):
                same = outside["shape_name"] == record["name"] and outside["device"] == record["machine"]["gpu"]
                own = record["contenders"].get(outside["peer"])
                if same and not (own and is_ok(own)):
                    record["contenders"][outside["peer"]] = outside | {"status": "ok", "imported": True}
        merged.append(record)
    return merged


def seconds_of(record: Record) -> dict[str, float]:
    return {name: c["iteration_seconds"] for name, c in record.get("contenders", {}).items() if is_ok(c)}


def fastest_peer(record: Record) -> tuple[str, float] | None:
    peers = [item for item in seconds_of(record).items() if item[0] not in CONTENDERS or CONTENDERS[item[0]].is_peer]
    return min(peers, key=lambda item: item[1], default=None)


def ratio(record: Record) -> float | None:
    """The fastest peer's time over ours: over the whole command's, where that was timed."""
    seconds, peer = seconds_of(record), fastest_peer(record)
    ours = seconds.get("command", seconds.get(OURS))
    return peer[1] / ours if peer and ours else None


def roofline_share(record: Record) -> float | None:
    ours = seconds_of(record).get(OURS)
    return Shape(**record["shape"]).floor_seconds / ours if ours and record["device"] == "cuda" else None


def verdict(record: Record) -> str:
    check, ours = record.get("check", {}), record.get("contenders", {}).get(OURS, {})
    if "passed" not in check:
        return "**not checked**"
    if not check["passed"]:
        return f"**WRONG**: {check['wrong_labels']} labels" + ("" if check["centroids_right"] else ", centroids")
    if ours.get("runs_agree") is False:
        return "**WRONG**: two runs differ"
    if ours.get("labels_differ"):
        return f"last step, but **{percent(ours['labels_differ'])} differ** from the whole run"
    return str(check["truth"])


def we_failed(record: Record) -> bool:
    """A peer's trouble is a finding, but ours is an error."""
    parts = (record, record.get("contenders", {}).get(OURS, {}), record.get("contenders", {}).get("command", {}))
    checks = [
        record.get(key) for key in ("counts_right", "last_labels_right", "labels_right", "same_labels", "same_inertia")
    ]
    checks += [choice.get("same") for choice in record.get("choices", [])]
    broken = any(part.get("status") in ("failed", "timed out", "missing") for part in parts)
    return broken or False in checks or "WRONG" in verdict(record)


def _time_cell(entry: Record | None) -> str:
    if entry is None or not is_ok(entry):
        return "" if entry is None else "-" if entry["status"] == "unsupported" else str(entry["status"])
    return ms(entry["iteration_seconds"]) + ("†" if entry.get("imported") else "‡" if entry.get("shortened") else "")


def one_line(record: Record) -> str:
    if not is_ok(record):
        return why_not(record)
    entries = [(name, entry) for name, entry in record["contenders"].items() if entry["status"] != "missing"]
    cells = [f"{name} {_time_cell(e) if is_ok(e) else why_not(e)}" for name, e in entries]
    return f"{', '.join(cells)}; {verdict(record)}"


def mean_ratio(records: list[Record]) -> str:
    ratios = [found for record in records if (found := ratio(record))]
    if len(ratios) < 2:
        return ""
    behind = [f"`{record['name']}`" for record in records if (ratio(record) or 1) < 1]
    losses = f"A peer is faster on {', '.join(behind)}." if behind else "No peer is faster on any of them."
    return f"The geometric mean of the {len(ratios)} ratios is {times(geometric_mean(ratios))}. {losses}"


def comparison(records: list[Record]) -> str:
    entries = [(name, entry) for record in records for name, entry in record.get("contenders", {}).items()]
    names = list(dict.fromkeys(name for name, entry in entries if entry["status"] != "missing"))
    missing = list(dict.fromkeys(name for name, _ in entries if name not in names))
    rows = []
    for record in records:
        if "contenders" not in record:
            rows.append([f"`{record['name']}`", why_not(record)])
            continue
        shape = Shape(**record["shape"])
        rows.append(
            [f"`{shape.name}`", shape.size, str(shape.clusters), shape.dtype]
            + [_time_cell(record["contenders"].get(name)) for name in names]
            + [times(ratio(record)), f"{shape.target:g}x" if shape.target else "", percent(roofline_share(record))]
            + [verdict(record)]
        )
    table = markdown(["Shape", "B x N x D", "K", "Type", *names, "Ratio", "Target", "Of roofline", "Checked"], rows)
    notes = ["Milliseconds an iteration.", mean_ratio(records)]
    notes += ["† An outside program."] * ("†" in table) + ["‡ One shortened run."] * ("‡" in table)
    notes += [f"Not installed: {', '.join(missing)}."] * bool(missing)
    return f"{table}\n\n{' '.join(filter(None, notes))}"


def details(records: list[Record]) -> str:
    rows = []
    for record in records:
        for name, entry in record.get("contenders", {}).items():
            start = [f"`{record['name']}`", name]
            if entry["status"] == "missing" or entry.get("imported"):
                continue
            if not is_ok(entry):
                rows.append([*start, why_not(entry)])
                continue
            between = entry.get("labels_differ_between_runs")
            inertia = entry.get("inertia")
            cost = [_time_cell(entry), ms(entry["fit_seconds"]), str(entry["iterations"])]
            cost.append(figure(entry["peak_device_bytes"], 1 << 20))
            quality = [f"{inertia:.9e}" if inertia else "", percent(entry.get("labels_differ"))]
            quality.append(yes(entry.get("runs_agree")) + (f", {percent(between)} differ" if between else ""))
            rows.append([*start, entry["precision"], *cost, *quality])
    header = ["Shape", "Contender", "Precision", "ms an iteration", "ms a fit", "Iterations", "Peak MiB", "Inertia"]
    return markdown([*header, "Labels unlike float64's", "Two runs agree"], rows)


def versions(records: list[Record]) -> str:
    entries = [(name, entry) for record in records for name, entry in record.get("contenders", {}).items()]
    measured = {f"{name} {e['version']}": None for name, e in entries if "version" in e and not e.get("imported")}
    machines = {(describe_machine(r), r["measured_at"][:10]): None for r in records if r["study"] != "imported"}
    return "\n".join([*(f"- {machine}, on {day}." for machine, day in machines), f"- Versions: {', '.join(measured)}."])


def place_of(records: list[Record]) -> str:
    machines = (record["machine"] for record in records)
    return " and ".join({f"one {m['gpu']}" if m["gpu"] else f"{m['cores']} cores": None for m in machines})


def describe_machine(record: Record) -> str:
    machine = record["machine"]
    return f"{machine['gpu']} with " * bool(machine["gpu"]) + f"{machine['cores']} cores of {machine['cpu']}"


def imported(records: list[Record]) -> str:
    groups: dict[tuple[str, ...], Cells] = {}
    for r in records:
        key = (r["peer"], r["version"], r["precision"], r["device"], r["method"])
        groups.setdefault(key, []).append(f"`{r['shape_name']}`")
    rows = ([*key, ", ".join(names)] for key, names in groups.items())
    return markdown(["Peer", "Version", "Precision", "GPU", "Method", "Shapes"], rows)


def _table(header: Cells, cells: Callable[[Record], Cells]) -> Callable[[list[Record]], str]:
    def render(records: list[Record]) -> str:
        return markdown(header, ([f"`{r['name']}`", *(cells(r) if is_ok(r) else [why_not(r)])] for r in records))

    return render


def _pair(first: float, second: float) -> Cells:
    return [ms(first), ms(second), times(first / second) if second else ""]


_STREAMING_HEADER = "Case;Data;K;s an iteration;Streamed;GB/s;Command, s;Device GiB;Host GiB;Target;Notes"


def _streaming_cells(r: Record) -> Cells:
    case, seconds = r["case"], r["iteration_seconds"]
    repeats = 0 < case["stored_rows"] < case["rows"]
    notes = [f"a virtual dataset that repeats {case['stored_rows']:,} rows"] * repeats
    for name, peer in r.get("peers", {}).items():
        theirs = peer.get("iteration_seconds")
        notes.append(f"{name} {figure(theirs)} s ({times(theirs / seconds)})" if theirs else f"{name} {peer['status']}")
    if "counts_right" in r:
        notes.append(f"counts right: {yes(r['counts_right'])}; last labels right: {yes(r['last_labels_right'])}")
    cells = [f"{case['rows']:,} x {case['dims']} {case['dtype']}", str(case["clusters"]), figure(seconds)]
    cells += [percent(1 - r["memory_plan"]["resident_rows"] / case["rows"])]
    cells += [figure(r["streamed_bytes"] / seconds, 1e9), figure(r["command_seconds"])]
    for place in ("device", "host"):
        budget = case[f"{place}_memory"]
        cells.append(figure(r[f"peak_{place}_bytes"], 1 << 30) + (f" of {budget / (1 << 30):g}" if budget else ""))
    return [*cells, case["target"], "; ".join(notes)]


def _best_choice(record: Record) -> Any:
    return min((c for c in record["choices"] if "refused" not in c), key=lambda c: c["iteration_seconds"])


def _sweep_cells(r: Record) -> Cells:
    best, ran = _best_choice(r), [choice for choice in r["choices"] if "refused" not in choice]
    by_kernel = [
        min((c["iteration_seconds"] for c in ran if c["kernel"] == k), default=None) for k in ("mma", "mma_k8")
    ]
    winner = f"{best['kernel']}, {best['centroid_splits']}" if r["best_seconds"] < r["rule_seconds"] else "the rule's"
    cells = [*_pair(r["rule_seconds"], r["best_seconds"]), winner]
    return [*cells, *map(ms, by_kernel), yes(all(choice["same"] for choice in ran))]


def sweep(records: list[Record]) -> str:
    header = ["Shape", "Rule, ms", "Best, ms", "Rule / best", "Best kernel, splits", "mma, ms", "mma_k8, ms"]
    table = _table([*header, "Same labels"], _sweep_cells)(records)
    ratios = [r["rule_seconds"] / r["best_seconds"] for r in records if is_ok(r)]
    mean = f" The geometric mean of rule / best is {geometric_mean(ratios):.3f}." if ratios else ""
    return f"{table}\n\nOn {place_of(records)}.{mean}"


def ablation(records: list[Record], kernels: list[Record]) -> str:
    profiles = {record["name"]: record["every_row"] for record in kernels if is_ok(record)}
    parts = []
    for record in records:
        if not is_ok(record):
            parts.append(f"`{record['name']}`: {why_not(record)}")
            continue
        steps, plain, ours = list(record["steps"].items()), record["plain"], profiles.get(record["name"])
        note = ""
        if ours:
            steps.insert(
                2, ("FlashAssign (our assignment and the plain update, added)", ours["assignment"] + plain["update"])
            )
            gains = [times(plain[stage] / ours[stage]) if ours[stage] else "?" for stage in ("assignment", "update")]
            note = f"\n\nOur kernels against the plain ones: assignment {gains[0]}, update {gains[1]}."
        earlier = [None, *(seconds for _, seconds in steps)]
        rows = [[name, ms(s), times(before and before / s)] for (name, s), before in zip(steps, earlier, strict=False)]
        parts.append(markdown([f"`{record['name']}`", "ms an iteration", "Gain on the row above"], rows) + note)
    return "\n\n".join(parts)


def crossover(records: list[Record]) -> str:
    header = ["Shape", "CPU, ms an iteration", "GPU, ms an iteration", "CPU / GPU"]
    table = _table(header, lambda r: _pair(r["cpu_seconds"], r["gpu_seconds"]))(records)
    wins = [r["shape"]["rows"] for r in records if is_ok(r) and r["cpu_seconds"] < r["gpu_seconds"]]
    return table + (f"\n\nThe most rows at which the CPU was faster: {max(wins):,}." if wins else "")


def _kernel_cells(r: Record) -> Cells:
    return [ms(r[run][stage]) for run in ("every_row", "default") for stage in ("assignment", "update", "other")]


def _overlap_cells(r: Record) -> Cells:
    cells = [ms(r[f"{key}_seconds"]) for key in ("copy", "compute", "in_turn", "overlapped")]
    longer = max(r["copy_seconds"], r["compute_seconds"])
    cells.append(times(r["overlapped_seconds"] / longer))
    pageable = r.get("pageable_seconds")
    return [*cells, ms(pageable), times(pageable / longer)] if pageable else [*cells, "", ""]


_TABLES: dict[str, Callable[[list[Record]], str]] = {
    **dict.fromkeys(COMPARISONS, comparison),
    "imported": imported,
    "sweep": sweep,
    "streaming": _table(
        _STREAMING_HEADER.split(";"),
        _streaming_cells,
    ),
    "first-call": _table(
        ["Shape", "First call, ms", "Warm call, ms", "Difference, ms"],
        lambda r: [ms(r["first_seconds"]), ms(r["warm_seconds"]), ms(r["first_seconds"] - r["warm_seconds"])],
    ),
    "seeding": _table(
        ["Shape", "Seeding, ms", "Ten iterations, ms", "Ratio"],
        lambda r: _pair(r["seeding_seconds"], r["ten_iterations_seconds"]),
    ),
    "skew": _table(
        ["Shape", "Largest cluster", "Skewed update, ms", "Balanced update, ms", "Ratio"],
        lambda r: [percent(r["largest_share"]), *_pair(r["skewed"]["update"], r["balanced"]["update"])],
    ),
    "kernels": _table(
        ["Shape", "Every row: assignment, ms", "update", "other", "Default: assignment, ms", "update", "other"],
        _kernel_cells,
    ),
    "overlap": _table(
        [
            "Shape",
            "Copy, ms",
            "Compute, ms",
            "In turn, ms",
            "Overlapped, ms",
            "/ the longer",
            "Pageable, ms",
            "/ the longer",
        ],
        _overlap_cells,
    ),
    "crossover": crossover,
    "mpi": _table(
        ["Case", "One rank, ms an iteration", "Two ranks, ms", "Ratio", "Same inertia"],
        lambda r: [*_pair(r["one_rank_seconds"], r["two_ranks_seconds"]), yes(r["same_inertia"])],
    ),
}


def by_study(records: list[Record]) -> dict[str, str]:
    """A table for each study that has records."""
    records = with_imports(records)
    tables = {study: render(found) for study, render in _TABLES.items() if (found := of_study(records, study))}
    if found := of_study(records, "ablation"):
        tables["ablation"] = ablation(found, of_study(records, "kernels"))
    return tables

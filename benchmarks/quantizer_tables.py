"""Tables of the size limits, the quantizers and the indexes that they train."""

from collections.abc import Callable
from functools import partial

from .contenders import OURS
from .loss import LLOYD, MINIBATCH
from .quantizers import FAISS, FOUND, PROBES
from .results import Record
from .shapes import Shape
from .size_limits import PEER
from .tables import Cells, figure, is_ok, markdown, ms, of_study, place_of, times, why_not, yes


def size_limits(records: list[Record]) -> str:
    def cells(record: Record) -> Cells:
        shape, methods = Shape(**record["shape"]), record["methods"]
        mean = shape.rows / shape.clusters

        def outcome(name: str) -> Cells:
            if name not in methods:
                return [record["troubles"].get(name, ""), "", ""]
            own = methods[name]
            sizes = f"{own['smallest'] / mean:.2f}-{own['largest'] / mean:.2f}"
            return [sizes, f"{own['loss'] / methods[LLOYD]['loss'] - 1:+.2%}", figure(own["seconds"])]

        lead = times(methods[PEER]["seconds"] / methods[MINIBATCH]["seconds"]) if PEER in methods else ""
        plain = f"{methods[LLOYD]['largest'] / mean:.1f}"
        both = [*outcome(MINIBATCH), *outcome(PEER)]
        return [shape.size, f"{shape.clusters:,}", plain, *both, lead, yes(record["counts_right"])]

    header = ["Case", "Rows x dimensions", "Clusters", "Lloyd's largest"]
    header += [cell for name in (OURS, PEER) for cell in (f"{name}: sizes", "loss", "seconds")]
    rows = ([f"`{r['name']}`", *(cells(r) if is_ok(r) else [why_not(r)])] for r in records)
    return f"{markdown([*header, 'Lead', 'Limit kept'], rows)}\n\nOn {place_of(records)}."


def _about(record: Record) -> str:
    shape = Shape(**record["shape"])
    rows = f"{shape.rows - record['held_out']:,} x {shape.dims}"
    return f"Trained on {rows} with {shape.clusters} codewords a codebook, on {place_of([record])}."


def quantizers(record: Record) -> str:
    def cells(own: Record) -> Cells:
        seconds = [figure(own["training_seconds"]), ms(own["encoding_seconds"])]
        return [figure(own["error"]), *seconds, f"{own['encoded_rows']:,}"]

    rows = [[name, *cells(own)] for name, own in record["codes"].items()]
    rows += [[name, trouble] for name, trouble in record["troubles"].items()]
    table = markdown(["Code", "Held-out error", "Training, s", "Encoding, ms", "Rows encoded"], rows)
    notes = [_about(record), f"Product and greedy codes are the referee's: {yes(record['labels_right'])}."]
    if levels := record.get("levels"):
        each = ", ".join(f"{ms(own['encoding_seconds'])} ms at {own['levels']} levels" for own in levels)
        notes.append(f"Greedy codes of {levels[0]['encoded_rows']:,} rows take {each}.")
    return f"{table}\n\n{' '.join(notes)}"


def indexes(record: Record) -> str:
    def cells(ways: Record) -> Cells:
        ours, theirs = ways[OURS], ways[FAISS]
        seconds = [figure(ours["seconds"]), figure(theirs["seconds"]), times(theirs["seconds"] / ours["seconds"])]
        return [f"{ours['recall']:.3f}", f"{theirs['recall']:.3f}", *seconds]

    header = ["Index", f"Recall: {OURS}", FAISS, f"Training, s: {OURS}", FAISS, "Lead"]
    table = markdown(header, ([f"`{design}`", *cells(ways)] for design, ways in record["indexes"].items()))
    recall = f"{record['queries']:,} held-out rows whose nearest is among the first {FOUND} found, with {PROBES} probes"
    return f"{table}\n\n{_about(record)} Recall is the share of {recall}."


def _each(render: Callable[[Record], str], records: list[Record]) -> str:
    return "\n\n".join(render(r) if is_ok(r) else f"`{r['name']}`: {why_not(r)}" for r in records)


def by_study(records: list[Record]) -> dict[str, str]:
    renderers: dict[str, Callable[[list[Record]], str]] = {
        "size-limits": size_limits,
        "quantizers": partial(_each, quantizers),
        "quantizers-cpu": partial(_each, quantizers),
        "indexes": partial(_each, indexes),
    }
    return {study: render(found) for study, render in renderers.items() if (found := of_study(records, study))}

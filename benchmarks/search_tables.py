"""Tables of the exact search."""

from collections.abc import Callable

from .results import Record
from .search import CASES, LIST_LENGTHS
from .shapes import Shape
from .tables import Cells, figure, is_ok, markdown, ms, of_study, place_of, times, why_not, yes

_PLACES = {shape.name: place for place, shape in enumerate(CASES)}


def _seconds(record: Record, call: str) -> float:
    return float(record["later_seconds"][call] or record["first_seconds"][call])


def _once(record: Record) -> str:
    return "" if record["later_seconds"]["off"] else "†"


def _gain(record: Record) -> str:
    return times(_seconds(record, "off") / _seconds(record, "auto"))


def _table(records: list[Record], header: Cells, cells: Callable[[Record], Cells], note: str) -> str:
    def row(record: Record) -> Cells:
        if not is_ok(record):
            return [f"`{record['name']}`", why_not(record)]
        shape = Shape(**record["shape"])
        right = yes(record["labels_right"] and record["same_labels"])
        return [f"`{shape.name}`", shape.size, f"{shape.clusters:,}", *cells(record), right]

    rows = [row(record) for record in sorted(records, key=lambda record: _PLACES.get(record["name"], len(_PLACES)))]
    table = markdown(["Case", "Rows x dimensions", "Clusters", *header, "Labels right"], rows)
    return f"{table}\n\n{note}, on {place_of(records)}." + (
        " †: a plan's first call, too slow to repeat." if "†" in table else ""
    )


def assignments(records: list[Record]) -> str:
    def cells(r: Record) -> Cells:
        first = [figure(r["first_seconds"][switch]) for switch in ("off", "auto")]
        return [figure(_seconds(r, "off")) + _once(r), figure(_seconds(r, "auto")), _gain(r), *first]

    header = ["Search off", "Automatic", "Gain", "First call: off", "First call: automatic"]
    return _table(records, header, cells, "Seconds for one `assign` of all rows")


def awkward(records: list[Record]) -> str:
    def cells(r: Record) -> Cells:
        off, automatic = (ms(_seconds(r, switch) / r["iterations"]) for switch in ("off", "auto"))
        return [off + _once(r), automatic, _gain(r)]

    return _table(records, ["Search off", "Automatic", "Gain"], cells, "Milliseconds an iteration")


def nearest(records: list[Record]) -> str:
    def cells(r: Record) -> Cells:
        one, *lists = (_seconds(r, str(length)) for length in (1, *LIST_LENGTHS))
        return [ms(one), *(f"{ms(seconds)} ({times(seconds / one)})" for seconds in lists)]

    header = ["Label and distance", *(f"Nearest {length}" for length in LIST_LENGTHS)]
    return _table(records, header, cells, "Milliseconds for one `assign` of all rows")


def seeding(records: list[Record]) -> str:
    def cells(r: Record) -> Cells:
        off, automatic = r["seconds"]["off"], r["seconds"]["auto"]
        return [figure(off), figure(automatic), times(off / automatic)]

    return _table(records, ["Search off", "Automatic", "Gain"], cells, "Seconds for the default seeding")


def by_study(records: list[Record]) -> dict[str, str]:
    renderers = {"search": assignments, "search-awkward": awkward, "nearest": nearest, "search-seeding": seeding}
    return {study: render(found) for study, render in renderers.items() if (found := of_study(records, study))}

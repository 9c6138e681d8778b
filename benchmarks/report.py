"""Turns records into pages: a page of their own, or the marked parts of the documentation."""

import importlib.util
import os
import re
from pathlib import Path

from . import loss_tables, other_cards, quantizer_tables, search_tables, small_calls, tables
from .contenders import OURS
from .results import Record, log, read_records
from .shapes import GROUPS, Shape

_MARKED = re.compile(r"(<!-- benchmark: (\S+) -->\n).*?(<!-- end -->)", re.DOTALL)
_ORDER = {shape.name: place for place, shape in enumerate(s for group in GROUPS.values() for s in group)}


def _headline(records: list[Record]) -> str:
    rows = []
    for record in records:
        ours, peer = tables.seconds_of(record).get(OURS), tables.fastest_peer(record)
        if ours and peer:
            shape = Shape(**record["shape"])
            size = [f"`{shape.name}`", shape.size, f"{shape.clusters:,}", shape.dtype]
            rows.append(
                [*size, tables.ms(ours), f"{tables.ms(peer[1])} ({peer[0]})", tables.times(tables.ratio(record))]
            )
    table = tables.markdown(["Case", "Rows x dimensions", "Clusters", "Type", OURS, "Fastest peer", "Lead"], rows)
    return f"{table}\n\nMilliseconds an iteration on one {records[0]['machine']['gpu']}. {tables.mean_ratio(records)}"


def _tables(records: list[Record]) -> dict[str, str]:
    modules = (tables, loss_tables, search_tables, small_calls, other_cards, quantizer_tables)
    return {name: table for module in modules for name, table in module.by_study(records).items()}


def _parts(records: list[Record], plots: Path) -> dict[str, str | Path]:
    """Markdown and pictures, by the names that markers use."""
    records = sorted(records, key=lambda record: _ORDER.get(record["name"], len(_ORDER)))
    parts: dict[str, str | Path] = dict(_tables(records))
    records = tables.with_imports(records)
    if compared := [record for record in records if record["study"] in ("suite", "custom", "cpu")]:
        parts["details"] = tables.details(compared)
    if suite := tables.of_study(records, "suite"):
        parts["headline"] = _headline(suite)
    if records:
        parts["machines"] = tables.versions(records)
    if importlib.util.find_spec("matplotlib") is None:
        log("matplotlib is not installed, so there are no plots")
        return parts
    from .plots import draw

    return parts | {f"{name}-plot": path for name, path in draw(records, plots).items()}


def summary(records: list[Record]) -> str:
    return "\n\n".join(f"{study}\n\n{table}" for study, table in _tables(records).items())


def _text(name: str, part: str | Path, page: Path) -> str:
    return part if isinstance(part, str) else f"![{name.replace('-', ' ')}]({os.path.relpath(part, page.parent)})"


def write_page(records: list[Record], page: Path) -> None:
    parts = _parts(records, page.with_name(f"{page.stem}-plots"))
    parts.pop("headline", None)
    page.write_text("".join(f"## {name}\n\n{_text(name, part, page)}\n\n" for name, part in parts.items()))
    log(f"wrote {page}")


def publish(root: Path) -> None:
    """Fills what lies between <!-- benchmark: NAME --> and <!-- end --> in the README and the docs."""
    parts = _parts(read_records(sorted(root.glob("benchmarks/results/*.json"))), root / "docs" / "images")
    for page in [*root.glob("README.md"), *root.glob("docs/*.md")]:

        def fill(found: re.Match[str], page: Path = page) -> str:
            return f"{found[1]}\n{_text(found[2], parts.get(found[2], 'Not measured.'), page)}\n\n{found[3]}"

        before = page.read_text()
        if (after := _MARKED.sub(fill, before)) != before:
            page.write_text(after)
            log(f"wrote {page}")

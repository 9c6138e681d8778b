"""Plots of the comparisons."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from .contenders import OURS
from .loss import LLOYD, MINIBATCH
from .results import Record
from .shapes import CURVES, PEAK_BYTES, PEAK_FLOPS, Shape
from .tables import fastest_peer, is_ok, of_study, ratio, seconds_of, times

_OUR_COLOUR, _PEER_COLOUR, _LOSS_COLOUR = "#1b6ca8", "#8a8a8a", "#c8442d"


def _ratios(records: list[Record], figure: Any) -> None:
    figure.set_size_inches(7, 1.2 + 0.3 * len(records))
    axes = figure.subplots()
    values = [ratio(record) or 0 for record in records]
    colours = [_OUR_COLOUR if value >= 1 else _LOSS_COLOUR for value in values]
    bars = axes.barh([record["name"] for record in records], values, color=colours)
    axes.bar_label(bars, [times(value) for value in values], padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.invert_yaxis()
    axes.margins(x=0.1)
    axes.set_xlabel(f"Speed relative to the fastest peer, on {records[0]['machine']['gpu'] or 'the CPU'}")


def _curves(records: list[Record], figure: Any) -> None:
    figure.set_size_inches(11, 3)
    for axes, size in zip(figure.subplots(1, len(CURVES), sharey=True), CURVES, strict=True):
        points = sorted((r["shape"][size], ratio(r)) for r in records if r["name"].startswith(f"{size}="))
        axes.plot([x for x, _ in points], [y for _, y in points], "o-", color=_OUR_COLOUR)
        axes.axhline(1, color=_LOSS_COLOUR, linewidth=0.8)
        axes.set_xscale("log", base=2)
        axes.set_xlabel(size)
    figure.axes[0].set(ylim=(0, None), ylabel="Speed relative to the fastest peer")


def _roofline(records: list[Record], figure: Any) -> None:
    figure.set_size_inches(7, 4.5)
    axes = figure.subplots()
    shapes = [Shape(**record["shape"]) for record in records]
    intensities = [shape.flops / shape.bytes for shape in shapes]
    ridge = PEAK_FLOPS / PEAK_BYTES
    span = [min(*intensities, ridge) / 2, ridge, max(*intensities, ridge) * 3]
    axes.loglog(span, [min(PEAK_FLOPS, x * PEAK_BYTES) / 1e12 for x in span], color="black", label="H100 roofline")
    ours = [shape.flops / seconds_of(r)[OURS] / 1e12 for shape, r in zip(shapes, records, strict=True)]
    peers = [
        shape.flops / peer[1] / 1e12 for shape, r in zip(shapes, records, strict=True) if (peer := fastest_peer(r))
    ]
    axes.vlines(intensities, peers, ours, color=_PEER_COLOUR, linewidth=0.5)
    axes.plot(intensities, ours, "o", color=_OUR_COLOUR, label=OURS)
    axes.plot(intensities, peers, "x", color=_PEER_COLOUR, label="fastest peer")
    labels: list[tuple[float, float, list[str]]] = []
    for shape, x, y in zip(shapes, intensities, ours, strict=True):
        near = [names for at, height, names in labels if 0.8 < x / at < 1.25 and 0.88 < y / height < 1.14]
        if near:
            near[0].append(shape.name)
        else:
            labels.append((x, y, [shape.name]))
    for x, y, names in labels:
        offset, side = ((-5, 0), "right") if len(names) > 1 else ((5, 0), "left")
        axes.annotate(", ".join(names), (x, y), offset, textcoords="offset points", fontsize=7, ha=side, va="top")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.yaxis.set_minor_formatter("")
    axes.set(xlabel="2NKD operations for each byte of rows", ylabel="2NKD an iteration, in TFLOP/s")
    axes.legend(loc="lower right", frameon=False)


def _losses(records: list[Record], figure: Any) -> None:
    shown = records[:2] + records[3:4]
    figure.set_size_inches(3.7 * len(shown), 3.4)
    for axes, record in zip(figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True):
        peer_marks = iter(("x-", "+--", "1:"))
        for name, curve in record["curves"].items():
            ours = {MINIBATCH: "o-", LLOYD: "s:"}.get(name)
            axes.plot(
                [point["seconds"] for point in curve],
                [100 * (point["loss"] / record["bar"] - 1) for point in curve],
                ours or next(peer_marks),
                color=_OUR_COLOUR if ours else _LOSS_COLOUR,
                markersize=4 if ours else 6,
                label=f"{OURS}, {name}" if ours else name,
            )
        shape = Shape(**record["shape"])
        axes.axhline(0, color=_PEER_COLOUR, linewidth=0.8)
        axes.set(xscale="log", xlabel=f"Seconds on {record['machine']['gpu'] or 'the CPU'}", ylim=(-2.5, 5))
        axes.set_title(f"{shape.name}: {shape.size}, K = {shape.clusters:,}", fontsize=10)
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3)))
        axes.xaxis.set_major_formatter("{x:g}")
        axes.xaxis.set_minor_formatter("")
    figure.axes[0].set_ylabel("Held-out loss over that of\n25 Lloyd iterations, %")
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=4, frameon=False)


_PLOTS: dict[str, tuple[tuple[str, ...], Callable[[list[Record], Any], None]]] = {
    "ratios": (("suite", "custom"), _ratios),
    "curves": (("curves",), _curves),
    "loss": (("loss",), _losses),
    "roofline": (("suite", "custom"), _roofline),
}


def draw(records: list[Record], folder: Path) -> dict[str, Path]:
    """Draws each plot that there are records for. The same records give the same files."""
    paths = {}
    style: Any = {"svg.hashsalt": OURS, "svg.fonttype": "none", "axes.spines.top": False, "axes.spines.right": False}
    for name, (studies, plot) in _PLOTS.items():
        usable = [r for study in studies for r in of_study(records, study) if ratio(r) and OURS in seconds_of(r)]
        if name == "loss":
            usable = list(filter(is_ok, of_study(records, "loss")))
        if name == "ratios":
            usable = usable or [record for record in of_study(records, "cpu") if ratio(record)]
        if usable:
            folder.mkdir(parents=True, exist_ok=True)
            paths[name] = folder / f"{name}.svg"
            with rc_context(style):
                figure = Figure(layout="constrained")
                plot(usable, figure)
                figure.savefig(paths[name], metadata={"Date": None, "Creator": None})
    return paths

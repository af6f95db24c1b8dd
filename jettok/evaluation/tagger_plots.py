"""ROC curves, and efficiencies against pT and eta, each with the compared taggers overlaid."""

from collections.abc import Iterator
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter

from jettok.evaluation.class_scorer import OTHER_CLASSES
from jettok.evaluation.panels import (
    OTHER_STYLES,
    STYLES,
    Plot,
    Style,
    add_legend,
    create_panels,
    draw_band,
    draw_points,
    escape_mathtext,
    to_arrays,
)
from jettok.visualization.style import DETAIL_SIZE

MAX_RELATIVE_ERROR = 0.7  # keeps a band's lower edge positive on a log axis
MAX_PLOTTED_CLASSES = 10  # and those with a compared column
FLAVOUR_LABELS = {"tau": r"$\tau$", "g": "gluon", "qcd": "QCD"}
AXIS_LABELS = {"pt": r"jet $p_\mathrm{T}$ [GeV]", "eta": r"jet $|\eta|$"}
DRAWN_RANGES = {"pt": (5, 8000), "eta": (0, 6)}  # the outer edges at which the first and last bins are drawn
MARKER_SPACING = 0.1  # between the taggers' markers, as a fraction of a bin


def _list_compared(tagger: dict[str, Any]) -> list[tuple[Style, dict[str, Any]]]:
    columns = zip(tagger.get("compared", {}).items(), cycle(OTHER_STYLES))
    return [(style._replace(label=escape_mathtext(column)), results) for (column, results), style in columns]


def _format_class_name(name: str) -> str:
    return FLAVOUR_LABELS.get(name) or escape_mathtext(f"class {name}" if name.lstrip("-").isdigit() else name)


def plot_roc_curve(signal: str, background: str, curves: list[tuple[Style, dict[str, Any]]], jet_counts: str) -> Figure:
    """`curves` has a style and a ROC curve for each predictor. Those with a `rejection_ratio` enter the lower panel."""
    ratio_curves = [(style, curve) for style, curve in curves if "rejection_ratio" in curve]
    figure, panels = create_panels((3, 1) if ratio_curves else (1,), jet_counts)
    for style, curve in curves:
        rate, rate_error = to_arrays(curve["mistag_rate"])
        rate[rate <= 0] = np.nan
        rejection_error = np.minimum(rate_error / rate, MAX_RELATIVE_ERROR) / rate
        draw_band(panels[0], curve["efficiency"], 1 / rate, rejection_error, style)
    _, top = panels[0].get_ylim()
    panels[0].set(ylabel=f"{_format_class_name(background)} rejection", ylim=(1, max(top, 10) ** 1.3), yscale="log")
    add_legend(panels[0], loc="upper right")
    if ratio_curves:
        panels[1].axhline(1, color=STYLES["model"].colour, lw=1)
        for style, curve in ratio_curves:
            draw_band(panels[1], curve["efficiency"], *to_arrays(curve["rejection_ratio"]), style)
        ratios = np.array([curve["rejection_ratio"]["value"] for _, curve in ratio_curves], float)
        panels[1].set_ylim(0, 1.25 * np.nanmax(ratios, initial=1.5))
        panels[1].yaxis.set_major_locator(MaxNLocator(4, steps=(1, 2, 5), prune="upper"))
        panels[1].set_ylabel("model / other", size=DETAIL_SIZE, loc="center")
        figure.align_ylabels()
    panels[-1].set(xlabel=f"{_format_class_name(signal)} efficiency", xlim=(0.1, 1))
    return figure


def plot_binned_rates(signal: str, tagger: dict[str, Any], variable: str) -> Figure:
    """The efficiency and each background's mistag rate at the fixed cut, in bins of "pt" or "eta"."""
    curves = []
    for style, results in [(STYLES["model"], tagger["model"]), *_list_compared(tagger)]:
        # A discrete variable may be far from the target efficiency.
        (point,) = (
            point
            for point in results["working_points"]
            if point["target"] == {"efficiency": tagger["fixed_efficiency"]}
        )
        label = f"{style.label} ({point['efficiency']['value']:.0%} overall)"
        curves.append((style._replace(label=label), results[f"by_{variable}"]))
    model_curve = curves[0][1]
    backgrounds = list(model_curve["mistag_rate"])
    figure, panels = create_panels((2, *[1] * len(backgrounds)), "The same cut in all bins")
    edges = np.clip([*model_curve["edges"], np.inf], *DRAWN_RANGES[variable])
    low, high = edges[:-1], edges[1:]
    for index, (style, curve) in enumerate(curves):
        position = np.clip(0.5 + MARKER_SPACING * (index - (len(curves) - 1) / 2), 0, 1)
        x = low * (high / low) ** position if variable == "pt" else low + (high - low) * position
        for axes, summary in zip(panels, [curve["efficiency"], *curve["mistag_rate"].values()], strict=True):
            draw_points(axes, x, summary, style, xerr=np.abs([x - low, high - x]), elinewidth=1)
    panels[0].set_ylabel(f"{_format_class_name(signal)} efficiency")
    panels[0].set(ylim=(0, 1.15 + 0.14 * len(curves)), yticks=np.arange(6) / 5)  # the legend lies above 1
    add_legend(panels[0], loc="upper right")
    for axes, background in zip(panels[1:], backgrounds, strict=True):
        axes.set_ylabel(f"{_format_class_name(background)} mistag", size=DETAIL_SIZE, loc="center")
        axes.set_ylim(bottom=0)
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=(1, 2, 5), prune="upper"))
    summaries = [model_curve["efficiency"], *model_curve["mistag_rate"].values()]
    has_jets = np.isfinite([to_arrays(summary)[0] for summary in summaries]).any(axis=0)
    if variable == "pt":
        panels[-1].set_xscale("log")
        panels[-1].xaxis.set(
            major_locator=LogLocator(subs=(1, 2, 5)),
            major_formatter=StrMethodFormatter("{x:g}"),
            minor_formatter=NullFormatter(),
        )
    panels[-1].set(xlabel=AXIS_LABELS[variable], xlim=(low[has_jets][0], high[has_jets][-1]))
    figure.align_ylabels()
    return figure


def iterate_tagger_plots(metrics: dict[str, Any]) -> Iterator[Plot]:
    curves = metrics["curves"]["all"]
    taggers = metrics["taggers"]
    classes = [
        name.removesuffix(f"_vs_{OTHER_CLASSES}") for name in curves["model"]["roc"] if name.endswith(OTHER_CLASSES)
    ]
    omitted_classes = {name for name in classes[MAX_PLOTTED_CLASSES:] if not taggers.get(name, {}).get("compared")}
    for name in curves["model"]["roc"]:
        signal, background = name.rsplit("_vs_", 1)
        if signal in omitted_classes:
            continue
        roc_curves = [
            (STYLES[key], curves[key]["roc"][name])
            for key in ("model", "baseline")
            if name in curves.get(key, {}).get("roc", ())
        ]
        roc_curves += [
            (style, results["roc"][background])
            for style, results in _list_compared(taggers.get(signal, {}))
            if background in results["roc"]
        ]
        counts = taggers.get(signal, {}).get("jets", {"backgrounds": ()})
        title = ""
        if background in counts["backgrounds"]:
            title = f"{counts['signal']:,} signal and {counts['backgrounds'][background]:,} background jets"
        figure = plot_roc_curve(signal, background, roc_curves, title)
        yield Plot(f"roc_{name}", "Classes" if background == OTHER_CLASSES else "Tagging", figure)
    for signal, tagger in taggers.items():
        for variable in AXIS_LABELS if signal not in omitted_classes else ():
            yield Plot(
                f"efficiency_{signal}_by_{variable}", f"tagger {signal}", plot_binned_rates(signal, tagger, variable)
            )

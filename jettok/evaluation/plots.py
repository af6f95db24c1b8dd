"""The plots of an evaluation, one figure each, in mplhep's style. `curves` is that of one split in metrics.json."""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from jettok.evaluation.panels import (
    OTHER_STYLES,
    STYLES,
    Plot,
    add_legend,
    create_panels,
    draw_band,
    draw_points,
    to_arrays,
)
from jettok.evaluation.tagger_plots import iterate_tagger_plots

Curves = dict[str, dict[str, Any]]

PREDICTORS = ("model", "baseline")
COLOUR_MAPS = {"model": "Blues", "baseline": "Oranges"}
TOPOLOGY_LABELS = {"exact_topology": "exact topology", "lca_accuracy": "LCA accuracy"}
OBSERVABLE_LABELS = {
    "multiplicity": "leaves",
    "mass": "mass [GeV]",
    "b_fraction": r"b hadron $p_\mathrm{T}$ / root $p_\mathrm{T}$",
}
# The tau modes, origins and species whose names are typeset.
MATHTEXT_NAMES = {
    "e": "$e$", "mu": r"$\mu$", "tau": r"$\tau$", "b": "$b$", "c": "$c$", "b_to_c": r"$b \to c$",
    "h": "$h$", "h_pi0": r"$h\pi^0$", "h_2pi0": r"$h2\pi^0$", "3h": "$3h$", "3h_pi0": r"$3h\pi^0$",
    "photon": r"$\gamma$", "pi+-": r"$\pi^\pm$", "K+-": r"$K^\pm$", "K_L": "$K^0_L$", "p": "$p$", "n": "$n$",
    "neutrino": r"$\nu$", "pi0": r"$\pi^0$", "K_S": "$K^0_S$", "eta": r"$\eta$", "rho, omega": r"$\rho,\omega$",
    "K*": "$K^*$", "Lambda": r"$\Lambda$",
}  # fmt: skip
MIN_ANNOTATED_FRACTION = 0.005  # smaller cells would read 0%
DARK_CELL_FRACTION = 0.6
BAR_WIDTH = 0.28
CELL_FONT_SIZE = 10


def plot_calibration(calibration: dict[str, Any], label: str) -> Figure:
    figure, (axes,) = create_panels()
    axes.plot([0, 1], [0, 1], ":", color="grey")
    for (name, curve), style in zip(
        calibration.items(), (STYLES["model"], STYLES["baseline"], *OTHER_STYLES), strict=False
    ):
        draw_points(axes, to_arrays(curve["stated"])[0], curve["observed"], style._replace(label=name), elinewidth=1)
    axes.set(xlabel=label, ylabel="observed frequency", xlim=(0, 1), ylim=(-0.02, 1.02))
    add_legend(axes, loc="best")
    return figure


def plot_confusion_matrix(shares: dict[str, Any], names: list[str], predictor: str, subject: str) -> Figure:
    title = f"{subject}, {STYLES[predictor].label} (% of each row)"
    figure, (axes,) = create_panels(title=title, left=0.21)
    fractions, errors = to_arrays(shares)
    axes.pcolormesh(fractions, cmap=COLOUR_MAPS[predictor], vmin=0, vmax=1)
    for row, column in np.argwhere(fractions >= MIN_ANNOTATED_FRACTION):
        text = f"{100 * fractions[row, column]:.0f}±{100 * errors[row, column]:.0f}"
        colour = "white" if fractions[row, column] > DARK_CELL_FRACTION else "black"
        axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", size=CELL_FONT_SIZE, color=colour)
    centres = np.arange(len(names)) + 0.5
    labels = [MATHTEXT_NAMES.get(name, name) for name in names]
    axes.set_xticks(centres, labels)
    axes.set_yticks(centres, labels)
    axes.minorticks_off()
    axes.tick_params(length=0)
    axes.set_xlabel("predicted", loc="center")
    axes.set_ylabel("true", loc="center", labelpad=0)
    axes.invert_yaxis()
    return figure


def plot_topology_curve(curves: Curves, name: str) -> Figure:
    figure, (axes,) = create_panels()
    edges = curves["model"]["by_leaves"]["edges"]
    for predictor in PREDICTORS:
        draw_points(axes, edges, curves[predictor]["by_leaves"][name], STYLES[predictor], ls=STYLES[predictor].line)
    axes.set(xlabel="linked constituents (lower bin edge)", ylabel=TOPOLOGY_LABELS[name], ylim=(0, 1.25), xticks=edges)
    axes.set_yticks(np.arange(6) / 5)
    axes.set_xticks([], minor=True)
    add_legend(axes, loc="upper right")
    return figure


def plot_distribution(curves: Curves, name: str) -> Figure:
    figure, (axes,) = create_panels(title="The last bin includes the overflow")
    for origin in ("truth", *PREDICTORS):
        histogram = curves[origin]["distributions"][name]
        edges = [*histogram["edges"], 2 * histogram["edges"][-1] - histogram["edges"][-2]]
        value, error = (np.append(values, values[-1]) for values in to_arrays(histogram["shares"]))
        if np.isfinite(value).any():
            draw_band(axes, edges, value, error, STYLES[origin], step=True)
    axes.set(xlabel=OBSERVABLE_LABELS[name], ylabel="fraction of jets", xlim=(edges[0], edges[-1]))
    axes.set_ylim(0, 1.25 * axes.get_ylim()[1])
    add_legend(axes, loc="upper right")
    return figure


def plot_species_counts(curves: Curves) -> Figure:
    figure, (axes,) = create_panels()
    names = curves["truth"]["distributions"]["species"]["names"]
    positions = np.arange(len(names))
    for offset, origin in enumerate(("truth", *PREDICTORS), -1):
        value, error = to_arrays(curves[origin]["distributions"]["species"]["shares"])
        style = STYLES[origin]
        axes.bar(positions + BAR_WIDTH * offset, value, BAR_WIDTH, yerr=error, color=style.colour, label=style.label)
    axes.set_xticks(positions, [MATHTEXT_NAMES.get(name, name) for name in names])
    axes.set_xticks([], minor=True)
    axes.set(
        xlim=(-0.7, len(names) - 0.3),
        ylabel="mean number per jet",
        ylim=(0.005, 3 * max(axes.get_ylim()[1], 1)),
        yscale="log",
    )
    add_legend(axes, loc="upper right")
    return figure


def _has_values(summary: dict[str, Any]) -> bool:
    return bool(np.isfinite(to_arrays(summary)[0]).any())


def _iterate_matrix_plots(curves: Curves) -> Iterator[Plot]:
    for predictor in PREDICTORS if "origin_matrix" in curves["model"] else ():
        matrix = curves[predictor]["origin_matrix"]
        figure = plot_confusion_matrix(matrix["shares"], matrix["origins"], predictor, "Track origins")
        yield Plot(f"track_origins_{predictor}", "Origins", figure)
    for subset, predictor in product(curves["model"].get("tau_matrix", ()), PREDICTORS):
        matrix = curves[predictor]["tau_matrix"][subset]
        if _has_values(matrix["shares"]):
            subject = f"{subset.capitalize()} tau modes"
            figure = plot_confusion_matrix(matrix["shares"], matrix["modes"], predictor, subject)
            yield Plot(f"tau_modes_{subset}_{predictor}", "Taus", figure)


def iterate_plots(metrics: dict[str, Any]) -> Iterator[Plot]:
    """Every plot that `metrics`, the content of metrics.json, has data for. Call it inside `use_hep_style`."""
    yield from iterate_tagger_plots(metrics)
    curves = metrics["curves"]["all"]
    calibration = dict(curves["model"].get("calibration", {}))
    decays = calibration.pop("decays", None)
    if any(_has_values(curve["observed"]) for curve in calibration.values()):
        yield Plot("calibration_flavours", "Tagging", plot_calibration(calibration, "predicted probability"))
    for name in TOPOLOGY_LABELS if "by_leaves" in curves["model"] else ():
        yield Plot(name, "Trees", plot_topology_curve(curves, name))
    if decays:
        yield Plot("calibration_decays", "Trees", plot_calibration({"decays": decays}, "confidence"))
    yield from _iterate_matrix_plots(curves)
    if "distributions" in curves["model"]:
        for name in OBSERVABLE_LABELS:
            if _has_values(curves["truth"]["distributions"][name]["shares"]):
                yield Plot(f"distribution_{name}", "Distributions", plot_distribution(curves, name))
        yield Plot("distribution_species", "Distributions", plot_species_counts(curves))

"""The files in an evaluation's output directory, apart from the predictions."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote

import awkward as ak

from jettok.evaluation.plots import iterate_plots
from jettok.evaluation.report import RenderedPlot, render_report
from jettok.storage.atomic import write_atomically
from jettok.visualization.figures import render_figure
from jettok.visualization.style import use_hep_style

METRICS_FILE = "metrics.json"
REPORT_FILE = "report.html"
PLOT_DIRECTORY = "plots"
RESULT_NAMES = (METRICS_FILE, REPORT_FILE, PLOT_DIRECTORY)


def render_plots(metrics: dict[str, Any]) -> list[RenderedPlot]:
    """File names are percent-encoded, because a class name may hold any character."""
    with use_hep_style():
        return [
            RenderedPlot(f"{quote(name, safe='')}.pdf", section, render_figure(figure), render_figure(figure, "pdf"))
            for name, section, figure in iterate_plots(metrics)
        ]


def remove_results(directory: Path) -> None:
    """Remove an earlier evaluation. A plot that its metrics.json does not list belongs to the user, and stays."""
    plot_names = []
    with suppress(FileNotFoundError, KeyError, TypeError, ValueError):
        plot_names = list(json.loads((directory / METRICS_FILE).read_bytes())["plots"])
    for path in (directory / PLOT_DIRECTORY).glob("*.pdf"):
        if path.name in plot_names:
            path.unlink()
    for name in (REPORT_FILE, METRICS_FILE):
        (directory / name).unlink(missing_ok=True)


def write_results(directory: Path, metrics: dict[str, Any], gallery_rows: ak.Array) -> dict[str, Any]:
    """Replace the results in `directory`, and return `metrics` with the file names of its `plots`."""
    plots = render_plots(metrics)
    metrics = metrics | {"plots": [plot.file_name for plot in plots]}
    contents = {
        directory / METRICS_FILE: json.dumps(metrics, allow_nan=False).encode(),  # first, so that it lists every plot
        **{directory / PLOT_DIRECTORY / plot.file_name: plot.pdf for plot in plots},
        directory / REPORT_FILE: render_report(metrics, gallery_rows, plots).encode(errors="backslashreplace"),
    }
    remove_results(directory)
    for path, content in contents.items():
        path.parent.mkdir(exist_ok=True)
        with write_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
    return metrics

"""Renders report.html: one page without scripts or external resources."""

import base64
from collections.abc import Sequence
from importlib.resources import files
from typing import Any, NamedTuple

import awkward as ak
import jinja2
import numpy as np

from jettok.evaluation.formatting import (
    HEADLINE_SCORES,
    SCORE_DIRECTIONS,
    format_score,
    format_score_name,
    list_notes,
    tabulate_aucs,
    tabulate_working_points,
)
from jettok.evaluation.plots import Curves
from jettok.physics.pdg import FLAVOURS
from jettok.visualization.figures import draw, render_figure

GALLERY_JETS_PER_FLAVOUR = 2
GALLERY_UNLABELLED_JETS = 4  # if no jet has a known flavour
MIN_SIGNIFICANCE = 2  # standard errors between the model and the baseline


class RenderedPlot(NamedTuple):
    file_name: str
    section: str
    svg: bytes
    pdf: bytes


def _to_data_uri(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"


def _compare_with_baseline(name: str, score: dict[str, Any]) -> str:
    """The CSS class "better" or "worse" if the score differs significantly from its baseline, else ""."""
    baseline = score.get("baseline", {})
    if score["value"] is None or baseline.get("value") is None:
        return ""
    improvement = SCORE_DIRECTIONS.get(name.rpartition("_")[-1], 0) * (score["value"] - baseline["value"])
    if abs(improvement) <= MIN_SIGNIFICANCE * np.hypot(score["error"], baseline["error"]):
        return ""
    return "better" if improvement > 0 else "worse"


def _build_species_rows(curves: Curves) -> dict[str, dict[str, Any]]:
    """Scores with baselines, by species and quantity. Species in neither the true nor predicted trees are omitted."""
    if "species" not in curves["model"]:
        return {}

    def get_score(predictor: str, quantity: str, index: int) -> dict[str, Any]:
        return {key: values[index] for key, values in curves[predictor]["species"][quantity].items()}

    rows = {}
    for index, name in enumerate(curves["model"]["species"]["names"]):
        scores = {
            quantity: get_score("model", quantity, index) | {"baseline": get_score("baseline", quantity, index)}
            for quantity in ("efficiency", "purity")
        }
        if any(score["value"] is not None for score in scores.values()):
            rows[name] = scores
    return rows


def _draw_gallery(rows: ak.Array) -> list[tuple[str, str]]:
    """The flavour and picture of the first rows of each flavour."""
    examples = [row for code in FLAVOURS if code for row in rows[rows["flavour"] == code][:GALLERY_JETS_PER_FLAVOUR]]
    return [
        (FLAVOURS[row["flavour"]], _to_data_uri(render_figure(draw(row, ("truth", "tree")))))
        for row in examples or rows[:GALLERY_UNLABELLED_JETS]
    ]


def render_report(metrics: dict[str, Any], rows: ak.Array, plots: Sequence[RenderedPlot] = ()) -> str:
    """Render the page.

    Args:
        metrics: The content of metrics.json.
        rows: Prediction rows in random order, for the gallery.
    """
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    template = environment.from_string(files("jettok.evaluation").joinpath("report.html").read_text("utf-8"))
    curves = metrics["curves"]["all"]
    scores = metrics["scores"]["all"]
    sections: dict[str, list[str]] = {}
    for name, score in scores.items():
        sections.setdefault(score["section"], []).append(name)
    pt_splits = [name for name in metrics["jets"] if name.endswith(" GeV")]
    class_splits = [name for name in metrics["jets"] if name not in ("all", *pt_splits)]
    return template.render(
        metrics=metrics,
        sections=sections,
        headlines=[name for name in HEADLINE_SCORES if name in scores],
        split_groups=[class_splits, pt_splits],
        notes=list_notes(metrics),
        species_rows=_build_species_rows(curves),
        taggers=metrics.get("taggers", {}),  # metrics format 1 has none
        plots=plots,
        gallery=_draw_gallery(rows) if "Trees" in sections else [],
        to_data_uri=_to_data_uri,
        tabulate_working_points=tabulate_working_points,
        tabulate_aucs=tabulate_aucs,
        format_score_name=format_score_name,
        format_score=format_score,
        compare_with_baseline=_compare_with_baseline,
    )

"""Formats scores as text, for the terminal and the report."""

import math
from typing import Any

from jettok.evaluation.scores import TAGGERS

HEADLINE_SCORES = (
    "accuracy",
    "valid_trees",
    "particle_f1",
    "decay_f1",
    "track_origin_accuracy",
    "tau_mode_accuracy",
    "truth_pt_resolution",
    "truth_pt_coverage",
    "flavour_accuracy",
    "b_vs_c_rejection",
    "b_vs_light_rejection",
    "c_vs_light_rejection",
)
# By the last word of a score's name: 1 if higher is better, -1 if lower is better.
SCORE_DIRECTIONS = {
    **dict.fromkeys(("f1", "precision", "recall", "topology", "accuracy"), 1),
    **dict.fromkeys(("efficiency", "purity", "rejection", "auc"), 1),
    **dict.fromkeys(("distance", "resolution"), -1),
}
DISPLAY_NAMES = {
    "f1": "F1",
    "pt": "pT",
    "lca": "LCA",
    "auc": "AUC",
    "qcd": "QCD",
    "coverage": "coverage of 68% intervals",
}
MAX_DECIMALS = 4
DEFAULT_DECIMALS = 3  # for a value without an error
MIN_SIGNAL_JETS = 20  # warn below it, where the bootstrap underestimates the errors
DOMINANT_JET_FRACTION = 0.1  # warn if no more than this fraction of the jets holds half of the weight


def format_score_name(name: str) -> str:
    """A label for a key of `scores` in metrics.json."""
    if name.startswith("auc_of_"):
        return f"AUC of {name.removeprefix('auc_of_')} against the rest"
    terms = name.split("_")
    if name.endswith("_rejection"):
        signal, _, background, _ = terms
        terms = [background, f"rejection at {TAGGERS[signal].working_point:.0%}", signal, "efficiency"]
    return " ".join(DISPLAY_NAMES.get(term, term) for term in terms)


def format_score(score: dict[str, Any] | None, signed: bool = False) -> str:
    """The value and its error, rounded to the error's leading digits."""
    if not score:
        return ""
    value = score["value"]
    error = score["error"]
    if value is None:  # among the model's scores, which have a section, only an infinite rejection is null
        return "none pass" if "section" in score else ""
    decimals = min(max(-math.floor(math.log10(error / 2)), 0), MAX_DECIMALS) if error else DEFAULT_DECIMALS
    text = f"{value:{'+' if signed else ''}.{decimals}f}"
    return f"{text} ± {error:.{decimals}f}" if error else text


def format_percentage(fraction: float) -> str:
    return f"{100 * fraction:g}%"


def format_rejection(score: dict[str, Any], mistag_rate: dict[str, Any]) -> str:
    return "none pass" if mistag_rate["value"] == 0 else format_score(score)


def list_discriminants(tagger: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """The name and results of the model and of each compared column, from an entry of `taggers` in metrics.json."""
    return [("model", tagger["model"]), *tagger["compared"].items()]


def tabulate_working_points(tagger: dict[str, Any]) -> list[list[str]]:
    """A header, and then a row for each working point and discriminant."""
    backgrounds = list(tagger["jets"]["backgrounds"])
    table = [
        [
            "working point",
            "tagger",
            "cut",
            "efficiency",
            *(f"{DISPLAY_NAMES.get(name, name)} rejection" for name in backgrounds),
        ]
    ]
    for index, model_point in enumerate(tagger["model"]["working_points"]):
        target = model_point["target"]
        if "efficiency" in target:
            label = f"{format_percentage(target['efficiency'])} efficiency"
        else:
            background = DISPLAY_NAMES.get(target["background"], target["background"])
            label = f"{format_percentage(target['mistag_rate'])} {background} mistag"
        for position, (name, results) in enumerate(list_discriminants(tagger)):
            point = results["working_points"][index]
            rejections = [format_rejection(point["rejection"][key], point["mistag_rate"][key]) for key in backgrounds]
            table.append(
                ["" if position else label, name, f"{point['cut']:.6g}", format_score(point["efficiency"]), *rejections]
            )
    return table


def tabulate_aucs(tagger: dict[str, Any]) -> list[list[str]]:
    """A header, and then a row for each background and compared column."""
    table = [["AUC against", "tagger", "its AUC", "model's AUC", "model's gain"]]
    for background, model_auc in tagger["model"]["auc"].items():
        for column, results in tagger["compared"].items():
            scores = [format_score(results["auc"][background]), format_score(model_auc)]
            gain = format_score(results["auc_gain"][background], signed=True)
            table.append([DISPLAY_NAMES.get(background, background), column, *scores, gain])
    return table


def describe_reference(metrics: dict[str, Any]) -> list[str]:
    """Sentences on the truth, where it may differ from what the reader expects."""
    if metrics.get("reference") != "flavour labels":
        return []
    names = ("b", "c", "tau", "light") if "light" in metrics["jets"] else ("b", "c", "tau", "g", "uds")
    counts = ", ".join(f"{metrics['jets'][name]:,} {name}" for name in names if name in metrics["jets"])
    sentences = [f"The true flavour is the jets' label: {counts}."]
    if "b" not in metrics["jets"]:
        sentences.append("There is no b jet, so b-tagging is not scored.")
    return sentences


def describe_small_signals(metrics: dict[str, Any]) -> list[str]:
    counts = {signal: tagger["jets"]["signal"] for signal, tagger in metrics.get("taggers", {}).items()}
    small_counts = ", ".join(f"{name}: {count}" for name, count in counts.items() if count < MIN_SIGNAL_JETS)
    return [f"Too few signal jets for reliable tagging scores and errors ({small_counts})."] if small_counts else []


def describe_weights(metrics: dict[str, Any]) -> list[str]:
    """Sentences on the statistical power that the event weights leave."""
    if "weights" not in metrics:  # metrics format 1
        return []
    jet_count = metrics["jets"]["all"]
    sentences = [f"The effective number of jets is {metrics['effective_jets']['all']:,.0f} of {jet_count:,}."]
    if negative_count := metrics["weights"]["negative_jets"]:
        sentences.append(f"Jets with a negative weight: {negative_count:,}.")
    dominant_count = metrics["weights"]["jets_with_half_the_weight"]
    if dominant_count <= DOMINANT_JET_FRACTION * jet_count:
        sentences.append(
            f"A few weights dominate: half of the total is in {dominant_count:,} of the {jet_count:,} jets, so the "
            "scores mostly describe those and the errors may be too small. --no-weights counts every jet once."
        )
    return sentences


def list_notes(metrics: dict[str, Any]) -> list[str]:
    """Sentences on what limits the scores."""
    return describe_reference(metrics) + describe_small_signals(metrics) + describe_weights(metrics)


def _format_table(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["   ".join(map(str.ljust, row, widths)).rstrip() for row in table]


def _format_taggers(taggers: dict[str, Any]) -> list[str]:
    """The working points of the taggers that have a compared column; without any, those of the first."""
    lines = []
    for signal in [name for name, tagger in taggers.items() if tagger["compared"]] or list(taggers)[:1]:
        tagger = taggers[signal]
        lines += ["", f"signal {signal}: the model tags a jet if {tagger['discriminant']} > cut"]
        lines += _format_table(tabulate_working_points(tagger))
        if tagger["compared"]:
            lines += ["", *_format_table(tabulate_aucs(tagger))]
    return [*lines, ""] if lines else []


def format_summary(metrics: dict[str, Any]) -> str:
    """The headline scores in `metrics`, the content of metrics.json, as a table, and the working points."""
    scores = metrics["scores"]["all"]
    table = [(f"on {metrics['jets']['all']:,} jets", "model", "no model")]
    table += [
        (format_score_name(name), format_score(scores[name]), format_score(scores[name].get("baseline")))
        for name in HEADLINE_SCORES
        if name in scores
    ]
    lines = [f"{label:<40}{model:<18}{baseline}".rstrip() for label, model, baseline in table]
    lines += _format_taggers(metrics.get("taggers", {}))  # metrics format 1 has none
    return "\n".join(lines + list_notes(metrics))

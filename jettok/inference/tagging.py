"""The predictions that need no generation: flavour probabilities, the truth pT, and those of the direct heads."""

from typing import Any

import numpy as np
import torch
from numba import njit

from jettok.inference.decoding import iterate_batch_indices, to_packed_inputs
from jettok.inference.origins import compute_origins, merge_origins
from jettok.jagged import Columns, Jagged
from jettok.modeling.modeling_jet_tree import JetTreeForConditionalGeneration
from jettok.physics.pdg import FLAVOURS
from jettok.tokenization.fields import BinnedField
from jettok.trees.taus import MODES

ONE_SIGMA = 0.6827
PROBABILITY_COLUMNS = {code: f"p_{name}" for code, name in FLAVOURS.items()}  # in the order of the flavour tokens
KNOWN_FLAVOUR_COLUMNS = {code: column for code, column in PROBABILITY_COLUMNS.items() if code}

Tags = dict[str, Any]  # arrays with a row for each jet, and the `Jagged` of `compute_origins`


def is_correctly_tagged(tags: Any, flavour: np.ndarray) -> np.ndarray:
    """For each jet of known flavour, whether the largest of its five flavour probabilities is the true one."""
    best = np.argmax([np.asarray(tags[column]) for column in KNOWN_FLAVOUR_COLUMNS.values()], axis=0)
    return (np.array(list(KNOWN_FLAVOUR_COLUMNS))[best] == flavour)[flavour != 0]


@njit(cache=True)
def compute_medians_and_errors(histograms: np.ndarray, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of histograms (jets, bins), taken as flat within a bin: the median, and the distance from it that holds 68%."""
    medians = np.empty(len(histograms))
    errors = np.empty(len(histograms))
    for jet, histogram in enumerate(histograms):
        cumulative = np.append(0.0, np.cumsum(histogram)) / histogram.sum()
        median = np.interp(0.5, cumulative, edges)
        distances = np.sort(np.append(0.0, np.abs(edges - median)))
        coverages = np.interp(median + distances, edges, cumulative) - np.interp(median - distances, edges, cumulative)
        medians[jet] = median
        errors[jet] = np.interp(ONE_SIGMA, coverages, distances)
    return medians, errors


def to_pt_histograms(logits: torch.Tensor, field: BinnedField) -> torch.Tensor:
    """Probabilities of the bins, and last of the overflow."""
    return logits.cpu().double()[..., [*range(field.bin_count), field.overflow]].softmax(-1)


def get_pt_edges(field: BinnedField) -> np.ndarray:
    """The edges for `to_pt_histograms`. The overflow lies at the edge of the scale."""
    return np.append(field.edges, field.edges[-1] * (1 + 1e-6))


def _summarize_pt(name: str, histograms: torch.Tensor, field: BinnedField, unit: np.ndarray) -> Columns:
    medians, errors = compute_medians_and_errors(histograms.numpy(), get_pt_edges(field))
    return {name: medians * unit, f"{name}_err": errors * unit}


@torch.inference_mode()
def compute_tags(model: JetTreeForConditionalGeneration, sources: Jagged, with_direct_heads: bool = True) -> Tags:
    """Columns with a row for each source sequence.

    Returns:
        `p_b` to `p_uds` and `p_unknown`, which add up to 1. `truth_pt` and `truth_pt_err` in GeV: the median, and the
        distance from it that holds 68%. With trained direct heads also `visible_pt` and `visible_pt_err`;
        `tau_modes`, (jets, modes), given that the jet is a tau; and `origins`.
    """
    scheme = model.config.token_scheme
    jets = model.model.encode_jets(**to_packed_inputs(sources))
    flavour_scores, pt_scores = model.score_tags(jets, with_pt=True)
    assert pt_scores is not None
    probabilities = flavour_scores.cpu().double().softmax(1)
    pt_histograms = (probabilities[..., None] * to_pt_histograms(pt_scores, scheme.root_pt)).sum(1)
    unit = scheme.get_pt_unit(sources)
    tags: Tags = dict(zip(PROBABILITY_COLUMNS.values(), probabilities.numpy().T, strict=True))
    tags |= _summarize_pt("truth_pt", pt_histograms, scheme.root_pt, unit)
    if with_direct_heads and (direct_heads := model.get_trained_direct_heads()):
        mode_logits, visible_pt_logits = direct_heads.score_jets(jets.memory)
        tags |= _summarize_pt("visible_pt", to_pt_histograms(visible_pt_logits, scheme.root_pt), scheme.root_pt, unit)
        tags["tau_modes"] = mode_logits.cpu().double().softmax(1).numpy()
        tags["origins"] = compute_origins(direct_heads, jets)
    return tags


def compute_tags_in_batches(model: JetTreeForConditionalGeneration, sources: Jagged) -> Tags:
    """`compute_tags` for any number of jets, none included."""
    tags: Tags = {name: np.zeros(len(sources)) for name in (*PROBABILITY_COLUMNS.values(), "truth_pt", "truth_pt_err")}
    if has_direct_heads := bool(model.get_trained_direct_heads()):
        tags |= {name: np.zeros(len(sources)) for name in ("visible_pt", "visible_pt_err")}
        tags["tau_modes"] = np.zeros((len(sources), len(MODES)))
    origins = []
    for jets in iterate_batch_indices(sources, len(FLAVOURS), model.config.hidden_size):
        batch_tags = compute_tags(model, sources.take(jets))
        if has_direct_heads:
            origins.append((jets, batch_tags.pop("origins")))
        for name, values in batch_tags.items():
            tags[name][jets] = values
    return tags | {"origins": merge_origins(origins)} if has_direct_heads else tags


def stack_flavour_probabilities(tags: Columns) -> np.ndarray:
    """(jets, 6), in the order of the flavour tokens."""
    return np.column_stack([tags[column] for column in PROBABILITY_COLUMNS.values()])

"""Computes a translator's columns: the tree, the tags, and the uncertainties that samples give.

The tags come first, and the tree is conditioned on them: it has the likeliest flavour, and in a tau jet it has a tau
of the likeliest mode. Shapes use `jets` for the jets of one batch.
"""

from dataclasses import replace
from typing import Any

import awkward as ak
import numpy as np

from jettok.inference import taus
from jettok.inference.columns import Prediction, build_tag_prediction, find_possible_taus
from jettok.inference.consensus import build_consensus, compute_confidences
from jettok.inference.decoding import SequenceDecoder
from jettok.inference.refinement import decode_refined_trees
from jettok.inference.settings import Decoding
from jettok.inference.tagging import Tags, compute_tags_in_batches, stack_flavour_probabilities
from jettok.inference.uncertainty import estimate_visible_pt, list_alternatives
from jettok.jagged import Columns, Jagged
from jettok.jets.mixing import split_mixed_mesons
from jettok.modeling.modeling_jet_tree import JetTreeForConditionalGeneration
from jettok.modeling.search import draw_uniform
from jettok.physics.pdg import TAU
from jettok.tokenization.codec import decode_trees
from jettok.tokenization.compact import CompactScheme
from jettok.trees.masses import adjust_masses
from jettok.trees.taus import MODES, find_tau_modes
from jettok.trees.traversal import remap_links, sort_trees

MAX_CANDIDATES = 8
CANDIDATE_TEMPERATURE = 0.5
TAU_SAMPLE_FACTOR = 2  # samples for estimating `tau_modes`, per ordinary sample


def resolve_decoding(model: Any, decoding: Decoding) -> Decoding:
    """A model with refinement heads needs no samples, unless the options ask for samples or beams."""
    is_translator = isinstance(model, JetTreeForConditionalGeneration)
    if is_translator and model.get_refinement_heads() and decoding.samples is None and not decoding.beams:
        return replace(decoding, samples=0)
    return decoding


class Translator:
    """Predicts truth trees with one model and one set of decoding options."""

    def __init__(self, model: JetTreeForConditionalGeneration, decoding: Decoding) -> None:
        self.model = model
        self.decoding = decoding
        self.scheme = model.config.token_scheme
        self.sequence_decoder = SequenceDecoder(model, decoding.seed)
        self.candidate_count = decoding.beams or min(max(decoding.sample_count // 2, 1), MAX_CANDIDATES)

    def _compute_tags(self, sources: Jagged, reco: Jagged) -> Tags:
        """`origins` becomes an awkward array in the order of `reco`'s leaves."""
        tags = compute_tags_in_batches(self.model, sources)
        if (origins := tags.get("origins")) is not None:
            nodes = self._get_stored_positions(reco)[reco.starts[origins.row] + origins["node"]].astype(np.int32)
            order = np.lexsort((nodes, origins.row))
            tags["origins"] = origins.replace(node=nodes).gather(order, origins.counts).to_awkward()
        return tags

    def _get_stored_positions(self, reco: Jagged) -> np.ndarray:
        """For each node in the tokenized order, its index in its stored tree."""
        if self.scheme.order == "pt":
            return reco.position
        return sort_trees(reco.replace(stored_position=reco.position), self.scheme.order)[0]["stored_position"]

    def predict_tags(self, sources: Jagged, reco: Jagged) -> Prediction:
        """Only the columns that need no generation. The arguments are those of `predict_trees`."""
        return build_tag_prediction(self._compute_tags(sources, reco))

    def predict_trees(self, sources: Jagged, reco: Jagged) -> Prediction:
        """Compute all columns.

        Args:
            sources: The jets' source sequences.
            reco: The reco trees that `sources` encode. The predicted trees link to their nodes.
        """
        tags = self._compute_tags(sources, reco)
        flavour_probabilities = stack_flavour_probabilities(tags)
        if self.decoding.sample_count and "tau_modes" not in tags:
            tags["tau_modes"] = self._estimate_tau_modes(sources, find_possible_taus(tags))
        tau_jets, target_modes = self._get_tau_targets(tags, flavour_probabilities)

        candidate_ids, sample_ids = self._sample_sequences(sources, flavour_probabilities)
        extra_columns: dict[str, Any] = {}
        if self.decoding.beams:
            candidate_ids, extra_columns = self._search_beams(sources, reco, flavour_probabilities)
        candidate_ids = taus.restrict_tau_candidates(
            self.sequence_decoder, sources, candidate_ids, tau_jets, target_modes
        )
        samples = self._decode_trees(sample_ids, sources, reco)
        is_greedy = not (self.decoding.sample_count or self.decoding.beams)
        trees = self._choose_trees(self._decode_trees(candidate_ids, sources, reco, refines=is_greedy), samples)
        trees, momentum_shift = self._adjust_masses(trees)

        if self.decoding.sample_count:
            trees = trees.replace(confidence=compute_confidences(trees, samples))
            extra_columns = self._build_sample_columns(samples) | extra_columns
            if "visible_pt" not in tags:
                tags |= estimate_visible_pt(samples, self.decoding.sample_count)
        lacks_mode = np.zeros(len(sources), bool)
        lacks_mode[tau_jets] = taus.rank_modes(find_tau_modes(trees)[tau_jets], target_modes) < taus.RANK_TARGET_MODE
        tag_columns, tag_masks = build_tag_prediction(tags)
        return Prediction(
            {"tree": trees.to_awkward(), **tag_columns, **extra_columns, "momentum_shift": momentum_shift},
            {
                "tree closed at the length limit": self._find_truncated_jets(candidate_ids),
                "tree lacks the likeliest tau mode": lacks_mode,
                **tag_masks,
            },
        )

    def _estimate_tau_modes(self, sources: Jagged, is_selected: np.ndarray) -> np.ndarray:
        """Shape (jets, modes); NaN for jets that are not selected."""
        probabilities = np.full((len(sources), len(MODES)), np.nan)
        sample_count = TAU_SAMPLE_FACTOR * self.decoding.sample_count
        selected = sources.take(is_selected)
        probabilities[is_selected] = taus.estimate_mode_probabilities(self.sequence_decoder, selected, sample_count)
        return probabilities

    def _get_tau_targets(self, tags: Columns, flavour_probabilities: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the jets whose likeliest flavour is tau, and the mode that each one's tree must have."""
        tau_jets = np.flatnonzero(self.scheme.flavour.decode(flavour_probabilities.argmax(axis=1)) == TAU)
        if "tau_modes" not in tags:
            return tau_jets, np.full(len(tau_jets), taus.ANY_MODE)
        return tau_jets, tags["tau_modes"][tau_jets].argmax(axis=1)

    def _sample_sequences(self, sources: Jagged, flavour_probabilities: np.ndarray) -> tuple[Jagged, Jagged]:
        """Generate candidates and samples in one pass; with beam search, there are no candidates here.

        Candidates have the likeliest flavour and median momenta, and the first is greedy. Samples follow the model's
        distribution.
        """
        candidate_count = 0 if self.decoding.beams else self.candidate_count
        sample_count = self.decoding.sample_count
        cumulative = np.cumsum(flavour_probabilities, axis=1)
        levels = draw_uniform(self.sequence_decoder.derive_seeds(sources, sample_count), 0) * cumulative[:, -1:]
        sample_flavours = (cumulative[:, None] < levels[..., None]).sum(axis=2)
        candidate_flavours = flavour_probabilities.argmax(axis=1, keepdims=True).repeat(candidate_count, axis=1)
        flavours = np.hstack([candidate_flavours, sample_flavours])

        position = np.arange(candidate_count + sample_count)
        is_candidate = position < candidate_count
        temperatures = np.where(is_candidate, CANDIDATE_TEMPERATURE * (position > 0), 1.0)
        sequences = self.sequence_decoder.sample_sequences(sources, flavours, temperatures, is_candidate)
        is_candidate = np.tile(is_candidate, len(sources))
        return sequences.take(is_candidate), sequences.take(~is_candidate)

    def _search_beams(
        self, sources: Jagged, reco: Jagged, flavour_probabilities: np.ndarray
    ) -> tuple[Jagged, dict[str, Any]]:
        """The likeliest decay chains of the likeliest flavour, and the `alternatives` column that lists them."""
        flavours = flavour_probabilities.argmax(axis=1)
        sequences, conditional_probabilities = self.sequence_decoder.search_beams(
            sources, self.candidate_count, flavours
        )
        if self.decoding.brief:
            return sequences, {}
        trees, _ = self._adjust_masses(self._decode_trees(sequences, sources, reco))
        probabilities = conditional_probabilities * flavour_probabilities.max(axis=1, keepdims=True)
        return sequences, {"alternatives": list_alternatives(trees, probabilities)}

    def _decode_trees(self, sequences: Jagged, sources: Jagged, reco: Jagged, refines: bool = False) -> Jagged:
        """Trees with children in order of pT, linked to `reco` in its stored order."""
        if not len(sequences):
            return decode_trees(self.scheme, sequences, sources.take(np.zeros(0, np.int64)))
        if refines and (heads := self.model.get_refinement_heads()):
            assert isinstance(self.scheme, CompactScheme)
            trees = decode_refined_trees(heads, self.scheme, sequences, sources)
        else:
            trees = decode_trees(self.scheme, sequences, sources)
        trees = split_mixed_mesons(trees)
        if self.scheme.order != "pt":
            reco = reco.take(np.arange(len(reco)).repeat(len(sequences) // len(reco)))
            trees = remap_links(trees, reco, self._get_stored_positions(reco))
        return sort_trees(trees)[0]

    def _choose_trees(self, candidates: Jagged, samples: Jagged) -> Jagged:
        """The consensus; or with beam search or without samples, each jet's first candidate."""
        if self.decoding.beams or not len(samples):
            return candidates.take(np.arange(0, len(candidates), self.candidate_count))
        # Matching the adjusted momenta penalizes a chain whose masses would pull it away from the measurements.
        adjusted = adjust_masses(candidates, self.scheme.species)[0] if self.decoding.adjust_masses else None
        return build_consensus(candidates, samples, len(candidates) // self.candidate_count, adjusted)

    def _adjust_masses(self, trees: Jagged) -> tuple[Jagged, np.ndarray]:
        """The adjusted trees, and each one's `momentum_shift`."""
        if not self.decoding.adjust_masses:
            return trees, np.zeros(len(trees))
        trees, momentum_shift = adjust_masses(trees, self.scheme.species)
        return sort_trees(trees)[0], momentum_shift

    def _build_sample_columns(self, samples: Jagged) -> dict[str, Any]:
        """`samples` and `alternatives`, as far as the options ask for them."""
        sample_count = self.decoding.sample_count
        jet_count = len(samples) // sample_count
        if self.decoding.brief:
            first_samples, _ = self._adjust_masses(samples.take(np.arange(jet_count) * sample_count))
            return {"samples": ak.unflatten(first_samples.to_awkward(), np.ones(jet_count, np.int64))}
        if not self.decoding.samples:
            return {}
        samples, _ = self._adjust_masses(samples)
        return {
            "samples": ak.unflatten(samples.to_awkward(), np.full(jet_count, sample_count)),
            "alternatives": list_alternatives(samples, np.full((jet_count, sample_count), 1 / sample_count)),
        }

    def _find_truncated_jets(self, candidate_ids: Jagged) -> np.ndarray:
        """Jets whose tree may come from a candidate that `max_length` left room for fewer than two more nodes."""
        length_limit = self.model.generation_config.max_length - 2 * self.scheme.target.form_sizes.max()
        is_truncated = (candidate_ids.counts > length_limit).reshape(-1, self.candidate_count)
        return is_truncated[:, : 1 if self.decoding.beams else None].any(axis=1)

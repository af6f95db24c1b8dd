"""`JetGenerator`: a pre-trained model as a generator of reco jets, with a likelihood for any jet."""

from typing import Any

import awkward as ak
import numpy as np
import torch

from jettok.errors import JettokError
from jettok.inference.decoding import concatenate_in_jet_order, iterate_batch_indices, to_packed_inputs
from jettok.jagged import Jagged
from jettok.jets.builder import recluster
from jettok.jets.definition import JetDefinition
from jettok.modeling.constraints.reco import RecoConstraintState
from jettok.modeling.features.sequences import TargetBatch
from jettok.modeling.search import SearchState, run_greedy_or_sampling
from jettok.progress import map_with_progress
from jettok.task_name import TaskName
from jettok.tokenization import pretraining
from jettok.tokenization.codec import encode_jets
from jettok.tokenization.feature_field import JET_LEVEL
from jettok.tokenization.inputs import to_jet_array
from jettok.tokenization.syntax import BOS
from jettok.trees.schema import RECO_DTYPES

TYPICAL_LENGTH_RATIO = 16  # of a jet's tokens to its header's, for sizing batches


class JetGenerator:
    """`model` is a `JetTreeForConditionalGeneration` from `jettok train --task pretrain`."""

    def __init__(self, model: Any) -> None:
        if not hasattr(getattr(model, "config", None), "task"):
            raise JettokError(f"model must be a loaded jettok model, not {model!r:.60}")
        if model.config.task != TaskName.PRETRAIN:
            raise JettokError(f"only a pre-trained model generates jets, and this model's task is {model.config.task}")
        self.model = (model.get_base_model() if hasattr(model, "peft_config") else model).eval()
        self.scheme = pretraining.require_compact_scheme(model.config.token_scheme)
        definition = model.config.jet_definition or {}
        self.exponent = JetDefinition(**definition).exponent
        self.radius = definition.get("radius")

    def _make_pairs(self, jets: Any) -> tuple[Jagged, Jagged]:
        """Each jet's header as a source sequence, and its tree as a target sequence."""
        reclustered = recluster(to_jet_array(jets)[0], self.exponent)
        return pretraining.make_generation_pairs(self.scheme, encode_jets(self.scheme, reclustered, "reco"))

    @torch.inference_mode()
    def log_likelihood(self, jets: Any) -> np.ndarray:
        """Of each jet's tokens given its pT, eta and phi, in nats. It is a probability of bins, not a density."""
        sources, targets = self._make_pairs(jets)
        log_likelihoods = np.zeros(len(sources))
        for batch in iterate_batch_indices(targets, 8, self.model.config.hidden_size):
            result = self.model.model.run_ids(
                to_packed_inputs(sources.take(batch)), TargetBatch.from_labels(targets.take(batch)), {}
            )
            labels = result.features["labels"]
            losses = self.model.head.compute_losses(result.hidden, labels, result.memory)
            log_likelihoods[batch] = -np.bincount(labels["jets"].cpu().numpy(), losses.cpu().numpy())
        return log_likelihoods

    @torch.inference_mode()
    def sample(self, like: Any, seed: int = 0) -> ak.Array:
        """Draw a new jet for the pT, eta and phi of each jet in `like`.

        Returns:
            Records with `reco`, clustered anew, and `log_likelihood`.
        """
        if not isinstance(seed, int | np.integer) or seed < 0:
            raise JettokError(f"seed must be an integer of 0 or more, not {seed!r}")
        sources, _ = self._make_pairs(like)
        seeds = np.random.default_rng(seed).integers(2**63, size=len(sources), dtype=np.uint64)

        def sample_batch(batch: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
            jet_count = len(batch)
            cache = self.model.model.create_cache(
                self.model.model.encode_jets(**to_packed_inputs(sources.take(batch))), jet_count
            )
            constraints = RecoConstraintState(self.scheme, jet_count, radius=self.radius)
            state = SearchState(self.model.head, cache, constraints, np.full((jet_count, 1), BOS))
            ids, _ = run_greedy_or_sampling(state, np.ones(jet_count), seeds[batch], np.zeros(jet_count, bool))
            return batch, {"id": ids}

        all_batches = list(iterate_batch_indices(sources, 2, TYPICAL_LENGTH_RATIO * self.model.config.hidden_size))
        results = map_with_progress(sample_batch, all_batches, "generating jets")
        trees = pretraining.decode_generated_trees(self.scheme, sources, concatenate_in_jet_order(results, 1))
        jets = recluster(ak.zip({"reco": trees.astype(RECO_DTYPES).to_awkward()}, depth_limit=1), self.exponent)
        for feature in self.scheme.features:  # They are not generated, and so count as missing.
            is_per_jet = feature.level == JET_LEVEL
            jets = ak.with_field(jets, np.float32(np.nan), feature.name if is_per_jet else ("reco", feature.name))
        return ak.with_field(jets, self.log_likelihood(jets), "log_likelihood")

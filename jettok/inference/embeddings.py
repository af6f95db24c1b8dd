"""`compute_embeddings`: a model's vectors for each jet and each constituent."""

import os
from typing import Any

import awkward as ak
import numpy as np
import torch

from jettok.arguments import require_choice, require_type
from jettok.errors import JettokError
from jettok.inference.checkpoint import load_checkpoint, unwrap_model
from jettok.inference.columns import insert_nulls
from jettok.inference.decoding import iterate_batch_indices, to_packed_inputs
from jettok.inference.inputs import recluster_for_model
from jettok.jagged import Jagged, concatenate_ranges
from jettok.progress import map_with_progress
from jettok.readers.event_axis import EventAxis
from jettok.storage.coverage import has_supported_size
from jettok.storage.sources import split_jets
from jettok.tokenization.codec import prepend_conditions
from jettok.tokenization.inputs import encode_sources, to_jet_array
from jettok.trees.schema import RECO_DTYPES
from jettok.trees.traversal import get_leaf_mask, sort_trees

JETS_PER_BATCH = 2**12


def _encode_jets(config: Any, jets: ak.Array) -> tuple[Jagged, Jagged]:
    """Return the source sequences, and their leaves with the `candidate` set to their position in the input tree."""
    jets = ak.with_field(jets, ak.local_index(jets["reco"], axis=1), ("reco", "candidate"))
    jets = recluster_for_model(jets, config)
    scheme = config.token_scheme
    sources = encode_sources(scheme, jets)
    reco = Jagged.from_awkward(jets["reco"], RECO_DTYPES | {"candidate": np.int32})
    if scheme.order != "pt":
        reco, _ = sort_trees(reco, scheme.order)
    return sources, reco.filter(get_leaf_mask(reco))


@torch.inference_mode()
def _embed_batch(model: Any, jets: ak.Array, detector_id: int, with_constituents: bool) -> ak.Array:
    hidden_size = model.config.hidden_size
    is_usable = has_supported_size(ak.to_numpy(ak.num(jets["reco"])))
    sources, leaves = _encode_jets(model.config, jets[is_usable])
    sources = prepend_conditions(sources, np.full((len(sources), 1), detector_id))
    jet_vectors = np.zeros((len(sources), hidden_size), np.float32)
    leaf_vectors = np.zeros((leaves.size if with_constituents else 0, hidden_size), np.float32)
    for indices in iterate_batch_indices(sources, 2, hidden_size):
        output = model.model.run_ids(to_packed_inputs(sources.take(indices)), None, {})
        jet_vectors[indices] = output.hidden.float().cpu().numpy()
        if with_constituents:  # The first state stands for no constituent.
            leaf_indices = concatenate_ranges(leaves.starts[indices], leaves.counts[indices])
            leaf_vectors[leaf_indices] = output.memory.constituent_states[1:].float().cpu().numpy()
    columns: dict[str, Any] = {"jet": jet_vectors}
    if with_constituents:
        input_order = np.lexsort((leaves["candidate"], leaves.row))
        columns["constituents"] = ak.unflatten(leaf_vectors[input_order], leaves.counts)
    embeddings = ak.zip(columns, depth_limit=1)
    return embeddings if is_usable.all() else insert_nulls(embeddings, is_usable)


def compute_embeddings(model: Any, jets: Any, *, constituents: bool = True, detector: str | None = None) -> ak.Array:
    """Compute the vectors by which a model represents jets and their constituents.

    Args:
        model: A translator, classifier or backbone, with or without a PEFT wrapper; or its directory, its Hub name or
            "shipped".
        jets: Those of `read_jets` or `jets_from_arrays`, grouped by event or not.
        constituents: Also return the constituents' vectors, which needs the compact scheme.
        detector: The name of a detector, for a model that was trained with such names.

    Returns:
        A float32 record for each jet, or None if it has no constituent or over 512. `jet`, of shape (hidden size,), is
        the decoder's first state, from which the flavour or the class is predicted. `constituents`, of shape
        (constituents, hidden size), has the encoder's last states in the order of `leaves(jets.reco)`.
    """
    require_type("constituents", constituents, bool)
    model = load_checkpoint(model)[0] if isinstance(model, str | os.PathLike) else unwrap_model(model)
    if constituents and model.config.tokens["scheme"] != "compact":
        raise JettokError("the model's verbose scheme has no state for each constituent: pass constituents=False")
    require_choice("detector", detector, [None, *(model.config.trained_on or {}).get("detectors", ())])
    scheme = model.config.token_scheme
    detector_id = scheme.condition_ids[detector] if detector else 0
    event_axis = EventAxis.from_array(jets) if isinstance(jets, ak.Array) and jets.ndim == 2 else None
    feature_names = [feature.name for feature in scheme.features]
    jets, is_single = to_jet_array(event_axis.flatten(jets) if event_axis else jets, feature_names=feature_names)
    if "reco" not in jets.fields:
        raise JettokError(f"there are no jets to embed: jets has the type {jets.type}")
    batches = split_jets(jets, JETS_PER_BATCH)
    embeddings = ak.concatenate(
        map_with_progress(lambda batch: _embed_batch(model, batch, detector_id, constituents), batches, "embedding")
    )
    return event_axis.unflatten(embeddings) if event_axis else embeddings[0] if is_single else embeddings

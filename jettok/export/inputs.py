"""The inputs of an exported graph, from jets: for checking the graph, and as a reference for code that feeds it."""

from typing import Any

import numpy as np

from jettok.jagged import Jagged
from jettok.physics.kinematics import P4, to_pt_eta_phi
from jettok.tokenization.inputs import extract_trees, read_feature, to_jet_array
from jettok.trees.traversal import find_subtree_ends, get_leaf_mask


def _pad_rows(items: Jagged, values: np.ndarray, width: int, dtype: type) -> np.ndarray:
    padded: np.ndarray = np.zeros((len(items), width, values.shape[1]), dtype)
    padded[items.row, items.position] = values
    return padded


def build_tagger_inputs(jets: Any, metadata: dict[str, Any]) -> dict[str, np.ndarray]:
    """The arrays to pass to ONNX Runtime, by input name. Constituents are in the order of `leaves(jets.reco)`.

    Args:
        jets: Jets with at least one constituent each, and with the model's extra features.
        metadata: What `export_tagger` returns, or the graph's entry `jettok`.
    """
    columns_by_input = metadata["inputs"]
    jets, _ = to_jet_array(jets, feature_names=columns_by_input.get("jet_features", ()))
    reco = extract_trees(jets, "reco")
    is_leaf = get_leaf_mask(reco)
    nodes = Jagged(reco.offsets, {"node": np.arange(reco.size)})
    leaves = nodes.filter(is_leaf)
    merges = nodes.filter(~is_leaf)
    width = leaves.counts.max(initial=1)

    columns = reco.columns | dict(zip(("pt", "eta", "phi"), to_pt_eta_phi(reco.stack(P4)), strict=True))
    values = [
        columns[name] if name in columns else read_feature(jets, name)[1] for name in columns_by_input["constituents"]
    ]
    # In reverse pre-order, each merge follows its children.
    merge_nodes = merges["node"][merges.offsets[1:][merges.row] - 1 - merges.position]
    history_index = np.empty(reco.size, np.int64)
    history_index[leaves["node"]] = leaves.position
    history_index[merge_nodes] = leaves.counts[merges.row] + merges.position
    children = np.column_stack([merge_nodes + 1, find_subtree_ends(reco)[merge_nodes + 1]])
    inputs = {
        "constituents": _pad_rows(leaves, np.column_stack(values)[is_leaf], width, np.float32),
        "merges": _pad_rows(merges, history_index[children], width, np.int64),
    }
    if names := columns_by_input.get("jet_features"):
        inputs["jet_features"] = np.column_stack([read_feature(jets, name)[1] for name in names])
    return inputs

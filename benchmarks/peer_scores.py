"""Run a peer on shards, and score it with the definitions of `jettok evaluate`."""

from pathlib import Path

import awkward as ak
import numpy as np

from benchmarks.peer_features import build_peer_inputs
from jettok.evaluation.columns import compute_event_keys
from jettok.evaluation.formatting import format_score, format_score_name
from jettok.evaluation.per_jet_metrics import compute_tag_metrics
from jettok.evaluation.scores import compute_tagging_scores
from jettok.evaluation.statistics import BootstrapSample, summarize_replicas
from jettok.jagged import Columns, Jagged
from jettok.physics.kinematics import to_pt_eta_phi
from jettok.storage.directory import open_shards
from jettok.tokenization.inputs import extract_trees
from jettok.trees.traversal import get_root_p4
from scripts.pretraining.simulate import extract_constituents


def read_shards(directory: Path) -> ak.Array:
    return ak.concatenate([batch for shard in open_shards(directory) for batch in shard.read()])


def extract_peer_inputs(jets: ak.Array, jet_features: np.ndarray | None = None) -> Jagged:
    reco = extract_trees(jets, "reco")
    jet_pt, jet_eta, _ = to_pt_eta_phi(get_root_p4(reco))
    return build_peer_inputs(extract_constituents(reco), jet_pt, jet_eta, jet_features)


def create_sample(jets: ak.Array) -> BootstrapSample:
    return BootstrapSample.from_events(ak.to_numpy(jets["weight"]), compute_event_keys(jets))


def print_scores(results: Columns) -> None:
    for name, result in results.items():
        print(f"| {format_score_name(name)} | {format_score(summarize_replicas(result))} |")


def print_tagging_scores(jets: ak.Array, probabilities: np.ndarray) -> None:
    """Print a Markdown row for each score, from the probabilities of b, c, tau, g and uds, of shape (jets, 5)."""
    truth = {"flavour": ak.to_numpy(jets["flavour"])}
    print_scores(dict(compute_tagging_scores(create_sample(jets), truth, compute_tag_metrics(probabilities))))

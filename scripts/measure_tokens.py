"""Print each scheme's tokens per leaf, its round-trip errors, and how many truth trees satisfy the constraints.

Usage: python scripts/measure_tokens.py WORK_DIRECTORY
"""

import sys
from pathlib import Path
from typing import NamedTuple

import awkward as ak
import numpy as np

import jettok
from jettok.jagged import Jagged
from jettok.jets.definition import JetDefinition
from jettok.modeling.constraints.state import ConstraintState
from jettok.physics.kinematics import P4, compute_delta_r, compute_mass, compute_pt
from jettok.simulation.processes import Simulation
from jettok.storage.shard_builder import simulate_shards
from jettok.tokenization.codec import decode_trees, encode_trees
from jettok.tokenization.inputs import extract_trees
from jettok.tokenization.padding import pad_sequences
from jettok.tokenization.scheme import Scheme
from jettok.tokenization.syntax import PAD
from jettok.trees.traversal import get_leaf_mask, get_root_p4

DEFAULT_SAMPLE = "default processes"
SAMPLES = {
    DEFAULT_SAMPLE: (Simulation(20_000, seed=102), JetDefinition()),
    "from 10 GeV": (Simulation(500, ("gg", "bb"), seed=0, pythia=("PhaseSpace:pTHatMin=10",)), JetDefinition(0.4, 10)),
    "boosted, radius 1.5": (Simulation(400, ("top", "qcd"), seed=0), JetDefinition(1.5, 400)),
    "5 TeV, radius 1.5": (
        Simulation(200, ("qcd",), seed=0, pythia=("PhaseSpace:pTHatMin=4500",)),
        JetDefinition(1.5, 3000),
    ),
}
COLUMNS = (
    *("jets", "scheme", "tokens per constituent", "per truth leaf"),
    *("constituent pT", "direction", "jet pT", "jet mass", "satisfy the constraints"),
)
BATCH_SIZE = 500


class RoundTripErrors(NamedTuple):
    """68% quantiles of the absolute errors. `direction` is a delta R, and the others are relative."""

    leaf_pt: float
    direction: float
    jet_pt: float
    jet_mass: float


def compute_round_trip_errors(original: Jagged, decoded: Jagged) -> RoundTripErrors:
    is_leaf = get_leaf_mask(original) & (original["energy"] > 0)
    has_mass = original.counts > 2
    original_leaves = original.stack(P4, is_leaf)
    decoded_leaves = decoded.stack(P4, is_leaf)
    original_jets = get_root_p4(original)[has_mass]
    decoded_jets = get_root_p4(decoded)[has_mass]
    errors = (
        compute_pt(decoded_leaves) / compute_pt(original_leaves) - 1,
        compute_delta_r(original_leaves, decoded_leaves),
        compute_pt(decoded_jets) / compute_pt(original_jets) - 1,
        compute_mass(decoded_jets) / compute_mass(original_jets) - 1,
    )
    return RoundTripErrors(*(float(np.quantile(np.abs(error), 0.68)) for error in errors))


def find_first_forbidden(scheme: Scheme, sources: Jagged, targets: Jagged) -> np.ndarray:
    """The position of each target's first token that the constraints forbid, or -1."""
    positions = np.full(len(targets), -1)
    for rows in np.array_split(np.argsort(targets.counts), len(targets) // BATCH_SIZE + 1):
        state = ConstraintState(scheme, sources.take(rows), max_tokens=10**6)
        ids, mask = pad_sequences(targets.take(rows), targets.counts[rows].max(), PAD)
        for position in range(ids.shape[1]):
            positions[rows[~state.advance(ids[:, position]) & mask[:, position]]] = position
    return positions


def measure_scheme(scheme: Scheme, reco: Jagged, truth: Jagged) -> list[str]:
    """The table cells after the first two."""
    sources = encode_trees(scheme, reco)
    targets = encode_trees(scheme, reco, truth)
    errors = compute_round_trip_errors(reco, decode_trees(scheme, sources, None))
    return [
        f"{sources.size / get_leaf_mask(reco).sum():.1f}",
        f"{targets.size / get_leaf_mask(truth).sum():.1f}",
        f"{errors.leaf_pt:.1%}",
        f"{errors.direction:.4f}",
        f"{errors.jet_pt:.1%}",
        f"{errors.jet_mass:.1%}",
        f"{np.sum(find_first_forbidden(scheme, sources, targets) < 0):,} of {len(targets):,}",
    ]


def main(work_directory: Path) -> None:
    print("|", " | ".join(COLUMNS), "|")
    print("|---" * len(COLUMNS) + "|")
    for index, (sample_name, (simulation, definition)) in enumerate(SAMPLES.items()):
        simulate_shards(work_directory / str(index), simulation, definition)
        jets = ak.from_parquet(work_directory / str(index))
        reco = extract_trees(jets, "reco")
        truth = extract_trees(jets, "truth")
        for scheme_name in ("compact", "verbose") if sample_name == DEFAULT_SAMPLE else ("compact",):
            cells = measure_scheme(jettok.JetTokenizer(scheme_name).token_scheme, reco, truth)
            print("|", " | ".join([sample_name, scheme_name, *cells]), "|")


if __name__ == "__main__":
    main(Path(sys.argv[1]))

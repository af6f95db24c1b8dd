"""Simulate and tokenize jets into a pool. Any number of these processes, with different seeds, can share one pool.

python -m scripts.pretraining.simulate POOL_DIRECTORY --family mixed --seed 1 --seconds 600 [--split validation]
"""

import argparse
import json
import time
from collections import Counter
from pathlib import Path

import numpy as np

from jettok.cut_flow import KEPT, CutFlow
from jettok.data.augmentation import RandomRotation
from jettok.events import IMPACT_FIELDS, Events
from jettok.jagged import Jagged
from jettok.jets.builder import build_jets
from jettok.jets.definition import JetDefinition
from jettok.physics.classes import UNKNOWN
from jettok.physics.kinematics import P4, to_pt_eta_phi, wrap_angle
from jettok.simulation.detector import apply_detector
from jettok.simulation.pythia import EventGenerator, add_seed_settings
from jettok.tokenization.codec import encode_trees
from jettok.tokenization.registry import build_scheme, define_scheme
from jettok.tokenization.scheme import Scheme
from jettok.trees.schema import RECO_DTYPES, TRUTH_DTYPES, use_float64_momenta
from jettok.trees.traversal import get_leaf_mask, get_root_p4
from scripts.pretraining.mixtures import FAMILIES, Sample, assign_families
from scripts.pretraining.pool import DETECTORS, ROW_DTYPE, append_jets

__all__ = ["FAMILIES", "assign_families", "fill_pool"]

SPLITS = ("train", "validation")
MAX_CONSTITUENT_COUNT = 200
MAX_TARGET_LENGTH = 2000
MAX_SIGNIFICANCE = 6e4  # within the range of float16
# A cycle visits every sample about once. Larger batches amortize the cost per call, smaller ones mix sooner.
JETS_PER_CYCLE = 30_000
MIN_BATCH_EVENT_COUNT = 20
MAX_BATCH_EVENT_COUNT = 200
NO_IMPACT_PROBABILITIES = {"cms": 0.15, "atlas": 0.5, "fcc-ee": 0.08, "random": 0.08, "particle": 0.0}
NO_CLASS_PROBABILITY = 0.01
MOMENTA_ONLY_PROBABILITY = 0.03


def mask_jet_inputs(reco: Jagged, no_impact_probability: float, rng: np.random.Generator) -> tuple[Jagged, np.ndarray]:
    """Remove impact parameters, classes or all but momenta from random jets. Also returns which jets are complete."""
    probabilities = [no_impact_probability, NO_CLASS_PROBABILITY, MOMENTA_ONLY_PROBABILITY]
    outcomes = rng.multinomial(1, [*probabilities, 1 - sum(probabilities)], len(reco)).astype(bool)
    no_impact, no_class, momenta_only, is_complete = outcomes.T
    masked = reco.replace(
        **{name: np.where((no_impact | momenta_only)[reco.row], np.nan, reco[name]) for name in IMPACT_FIELDS},
        pid=np.where((no_class | momenta_only)[reco.row], UNKNOWN, reco["pid"]),
        charge=np.where(momenta_only[reco.row], np.nan, reco["charge"]),
    )
    return masked, is_complete


def extract_constituents(reco: Jagged) -> Jagged:
    """The quantities that the source tokens encode, unbinned and by descending pT."""
    leaves = reco.filter(get_leaf_mask(reco))
    leaves = leaves.gather(np.lexsort((-np.hypot(leaves["px"], leaves["py"]), leaves.row)), leaves.counts)
    pt, eta, phi = to_pt_eta_phi(leaves.stack(P4))
    _, jet_eta, jet_phi = to_pt_eta_phi(get_root_p4(reco))
    columns = {
        "pt": pt,
        "energy": leaves["energy"],
        "eta": eta - jet_eta[leaves.row],
        "phi": wrap_angle(phi - jet_phi[leaves.row]),
        "charge": leaves["charge"],
        "class": np.abs(leaves["pid"]),
    }
    for name, is_flipped in (("d0", columns["phi"] < 0), ("dz", columns["eta"] > 0)):
        significance = np.clip(leaves[name] / leaves[f"{name}_err"], -MAX_SIGNIFICANCE, MAX_SIGNIFICANCE)
        columns[name] = np.where(is_flipped, -significance, significance)
    return Jagged(leaves.offsets, columns)


class SampleProducer:
    """Appends batches of one sample's jets to a pool. It initializes Pythia for its first batch."""

    def __init__(self, sample: Sample, fraction: float, scheme: Scheme, rng: np.random.Generator) -> None:
        self.sample = sample
        self.scheme = scheme
        self.rng = rng
        self.generator: EventGenerator | None = None
        event_count = fraction * JETS_PER_CYCLE / (2 * sample.repetition_count)  # at about two jets in an event
        self.batch_event_count = int(np.clip(event_count, MIN_BATCH_EVENT_COUNT, MAX_BATCH_EVENT_COUNT))
        self.cut_flow = CutFlow()

    def append_batch(self, directory: Path) -> None:
        sample = self.sample
        self.generator = self.generator or EventGenerator(add_seed_settings(sample.settings, self.rng))
        particles, _, entries = self.generator.generate_batch(self.batch_event_count)
        events = Events(sample.name, {"entry": entries}, None, particles)
        probabilities = sample.detector_probabilities
        detectors = self.rng.choice(list(probabilities), sample.repetition_count, p=list(probabilities.values()))
        for repetition, detector in enumerate(detectors.tolist()):
            self._append_events(directory, apply_detector(events, detector, self.rng), detector, repetition)

    def _append_events(self, directory: Path, events: Events, detector: str, repetition: int) -> None:
        sample = self.sample
        definition = JetDefinition(float(self.rng.choice(sample.radii)), float(self.rng.choice(sample.min_pts)))
        jets, _ = build_jets(events, definition)
        reco = Jagged.from_awkward(jets["reco"], use_float64_momenta(RECO_DTYPES))
        truth = Jagged.from_awkward(jets["truth"], use_float64_momenta(TRUTH_DTYPES))
        is_small = reco.counts < 2 * MAX_CONSTITUENT_COUNT  # a binary tree of n leaves has 2n - 1 nodes
        self.cut_flow.drop("jets", f"more than {MAX_CONSTITUENT_COUNT} constituents", np.sum(~is_small))
        # An event of two leptons without radiation has no decay history.
        self.cut_flow.drop("jets", "no truth tree", np.sum(is_small & (truth.counts == 0)))
        is_usable = is_small & (truth.counts > 0)
        if not is_usable.any():
            return
        reco, is_complete = mask_jet_inputs(reco.take(is_usable), NO_IMPACT_PROBABILITIES[detector], self.rng)
        rotate_trees = RandomRotation(len(reco), self.rng)
        reco = rotate_trees(reco)
        truth = rotate_trees(truth.take(is_usable))

        rows = np.zeros(len(reco), ROW_DTYPE)
        rows["pt"], rows["eta"], _ = to_pt_eta_phi(get_root_p4(reco))
        rows["flavour"] = truth["pid"][truth.starts]
        rows["detector"] = DETECTORS.index(detector)
        rows["repetition"] = repetition
        rows["has_mpi"] = sample.has_mpi
        rows["is_lepton_collision"] = sample.is_lepton_collision
        rows["is_large_radius"] = definition.radius > JetDefinition().radius
        rows["is_default_process"] = sample.is_default_process
        rows["is_complete"] = is_complete

        targets = encode_trees(self.scheme, reco, truth)
        is_short = targets.counts <= MAX_TARGET_LENGTH
        self.cut_flow.drop("jets", f"more than {MAX_TARGET_LENGTH} target tokens", np.sum(~is_short))
        self.cut_flow.add("jets", KEPT, is_short.sum())
        parts = (encode_trees(self.scheme, reco), targets, extract_constituents(reco))
        append_jets(directory, rows[is_short], *(part.take(is_short) for part in parts))


def fill_pool(directory: Path, family: str, seed: int, seconds: float, split: str = "train") -> CutFlow:
    """Append a family's jets to the pool `directory / split` for `seconds`, and return the counts.

    The split is part of the seed, so that no event is in both splits.
    """
    start_time = time.monotonic()
    rng = np.random.default_rng([seed, SPLITS.index(split), *family.encode()])
    scheme = build_scheme(json.dumps(define_scheme()))
    shares = np.array([sample.share for sample in FAMILIES[family]])
    fractions = shares / shares.sum()
    producers = [
        SampleProducer(sample, fraction, scheme, rng)
        for sample, fraction in zip(FAMILIES[family], fractions, strict=True)
    ]
    # The sample that is furthest behind its share runs next. Random phases make concurrent processes differ in order.
    phases = rng.random(len(producers)) * JETS_PER_CYCLE
    seconds_by_sample = Counter[str]()
    while (batch_start_time := time.monotonic()) < start_time + seconds:
        jet_counts = np.array([producer.cut_flow.get_kept_count("jets") for producer in producers])
        producer = producers[np.argmin(jet_counts / fractions + phases)]
        producer.append_batch(directory / split)
        seconds_by_sample[producer.sample.name] += time.monotonic() - batch_start_time  # type: ignore[assignment]

    total = CutFlow()
    for producer in producers:
        total.merge(producer.cut_flow)
        name = producer.sample.name
        print(f"{name}: {producer.cut_flow.get_kept_count('jets'):,} jets in {seconds_by_sample[name]:.1f} s")
    return total


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("directory", type=Path, metavar="POOL_DIRECTORY")
    parser.add_argument("--family", choices=FAMILIES, default="mixed")
    parser.add_argument("--seed", type=int, required=True, help="a different one for each process and each restart")
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--split", choices=SPLITS, default="train")
    print(fill_pool(**vars(parser.parse_args())))


if __name__ == "__main__":
    main()

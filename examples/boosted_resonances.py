"""Fine-tune a checkpoint to recover H -> bb and t -> bW in large-radius jets, and compare its masses with soft drop's.

Both samples come from `jettok simulate --process top,hbb,qcd --resonances`, with different seeds.
"""

import argparse
from pathlib import Path

import awkward as ak
import fastjet
import numpy as np
from transformers import pipeline

import jettok

TOP = 6
W_BOSON = 24
HIGGS = 25
QCD_LABEL = 0

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("train_directory", type=Path)
parser.add_argument("test_directory", type=Path)
parser.add_argument("model_directory", type=Path)
parser.add_argument("--init", default="shipped", help="the checkpoint to fine-tune")
parser.add_argument("--steps", type=int, default=1200)
parser.add_argument("--samples", type=int, default=0, help="0 gives the greedy tree, and more give their consensus")
options = parser.parse_args()


def count_children(trees: ak.Array, parent_index: ak.Array, is_counted: ak.Array) -> ak.Array:
    return ak.sum(is_counted & (trees.parent == parent_index), axis=1)


def find_resonance(trees: ak.Array, pid: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the mass in GeV of each tree's first `pid` node, or NaN, and whether that node decays to bb or bW."""
    abs_pid = abs(trees.pid)
    is_resonance = abs_pid == pid
    index = ak.fill_none(ak.firsts(ak.local_index(abs_pid)[is_resonance]), -2)  # no node has the parent -2
    b_hadron_count = count_children(trees, index, (abs_pid // 100 % 100 == 5) | (abs_pid // 1000 == 5))
    if pid == HIGGS:
        has_products = b_hadron_count >= 2
    else:
        has_products = (b_hadron_count >= 1) & (count_children(trees, index, abs_pid == W_BOSON) == 1)
    mass = ak.fill_none(ak.firsts(trees.mass[is_resonance]), np.nan)
    return ak.to_numpy(mass), ak.to_numpy(has_products)


def compute_soft_drop_masses(jets: ak.Array) -> np.ndarray:
    """Return each jet's mass in GeV after soft drop with beta = 0 and z_cut = 0.1."""
    leaves = jettok.leaves(jets.reco)
    momenta = ak.zip({"px": leaves.px, "py": leaves.py, "pz": leaves.pz, "E": leaves.energy})
    definition = fastjet.JetDefinition(fastjet.cambridge_algorithm, 10.0)  # a radius that merges all constituents
    sequence = fastjet.ClusterSequence(ak.values_astype(momenta, np.float64), definition)
    return ak.to_numpy(sequence.exclusive_jets_softdrop_grooming(beta=0, symmetry_cut=0.1).msoftdrop)


def compute_resolution(masses: np.ndarray) -> np.ndarray:
    """Return half the central 68% interval over the median, along the last axis."""
    low, median, high = np.quantile(masses, [0.16, 0.5, 0.84], axis=-1)
    return (high - low) / 2 / median


def format_masses(masses: np.ndarray) -> str:
    if len(masses) < 2:
        return "too few jets"
    replicas = np.random.default_rng(0).choice(masses, (200, len(masses)))
    resolution = f"{compute_resolution(masses):.1%} ± {compute_resolution(replicas).std():.1%}"
    return f"median {np.median(masses):.1f} GeV, resolution {resolution}"


def format_fraction(mask: np.ndarray) -> str:
    return f"{mask.sum()} of {len(mask)} ({mask.sum() / max(len(mask), 1):.0%})"


# `train` adds the resonance tokens to the checkpoint, because the truth trees have such nodes.
recipe = jettok.Recipe(init=options.init, learning_rate=2e-3)
jettok.train(options.train_directory, options.model_directory, recipe, jettok.Budget(steps=options.steps))

predict = pipeline("jet-to-tree", model=str(options.model_directory))  # type: ignore[call-overload]
rows = predict(options.test_directory, samples=options.samples)
soft_drop_mass = compute_soft_drop_masses(rows)
is_qcd = ak.to_numpy(rows.label == QCD_LABEL)
for decay, pid in (("H -> bb", HIGGS), ("t -> bW", TOP)):
    true_mass, is_signal = find_resonance(rows.truth, pid)
    predicted_mass, has_decay = find_resonance(rows.tree, pid)
    has_node = np.isfinite(predicted_mass)
    is_found = is_signal & has_node
    print(f"{decay}")
    for name, mask in (("true decays", is_signal), ("QCD jets", is_qcd)):
        print(f"  {name}: the resonance in {format_fraction(has_node[mask])}, ", end="")
        print(f"with its products in {format_fraction(has_decay[mask])}")
    print(f"  true decays with a predicted resonance, model:      {format_masses(predicted_mass[is_found])}")
    print(f"  true decays with a predicted resonance, soft drop:  {format_masses(soft_drop_mass[is_found])}")
    print(
        f"  true decays with a predicted resonance, ungroomed:  {format_masses(rows.reco[is_found, 0].mass.to_numpy())}"
    )
    print(f"  true decays with a predicted resonance, truth tree: {format_masses(true_mass[is_found])}")
    print(f"  all true decays, soft drop:                         {format_masses(soft_drop_mass[is_signal])}")
    if pid == TOP:
        w_mass, _ = find_resonance(rows.tree[is_signal & has_decay], W_BOSON)
        print(f"  the W of true decays with a predicted bW, model:    {format_masses(w_mass)}")

"""Plot the mass of the tracks of each predicted b hadron in a Delphes file.

jettok supplies only indices. The tracks' momenta are read from the original file, as an analysis would read its own.
"""

import argparse
from typing import Any

import awkward as ak
import numpy as np
import uproot
import vector
from matplotlib.figure import Figure
from transformers import pipeline

import jettok

PION_MASS = 0.13957  # GeV
B_MESON_MASS = 5.28

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("events", help="a Delphes file, such as ttbar.root")
parser.add_argument("figure_path")
parser.add_argument("--model", default=jettok.pretrained_path())
options = parser.parse_args()

with uproot.open({options.events: "Delphes"}) as tree:
    # `candidate` indexes the concatenated collections, and the first one has all the tracks.
    collections = ["EFlowTrack", "EFlowPhoton", "EFlowNeutralHadron"]
    if "EFlowTrack.PT" not in tree:
        collections = ["ParticleFlowCandidate"]
    pt, eta, phi, charge = (tree[f"{collections[0]}.{name}"].array() for name in ("PT", "Eta", "Phi", "Charge"))
pt, eta, phi = (ak.values_astype(values, np.float64) for values in (pt, eta, phi))
file_candidates = vector.zip({"pt": pt, "eta": eta, "phi": phi, "mass": PION_MASS, "charge": charge})


def compute_track_masses(trees: ak.Array, rows: ak.Array) -> np.ndarray:
    """Return the mass of the tracks below each primary b hadron that has at least two, in GeV."""
    trees = ak.fill_none(trees, [], axis=0)
    pdg_id = abs(trees.pid)
    has_b_quark = (pdg_id // 100 % 100 == 5) | (pdg_id // 1000 == 5)
    is_b_hadron = has_b_quark & ~has_b_quark[trees.parent]  # the first of a chain such as B* -> B
    indices = jettok.find_candidates(trees, rows.reco)[is_b_hadron]  # jets x b hadrons x candidates
    candidates = file_candidates[np.repeat(rows.entry, ak.num(indices))]  # the event's, for each b hadron
    indices = ak.flatten(indices)
    candidates = candidates[indices[indices < ak.num(candidates)]]
    tracks = candidates[candidates.charge != 0]
    return ak.to_numpy(ak.sum(tracks[ak.num(tracks) >= 2], axis=1).mass)


predict = pipeline("jet-to-tree", model=options.model)  # type: ignore[call-overload]
jets = jettok.read_jets(options.events, collection=collections)
rows = predict(jets[ak.fill_none(predict(jets, tags_only=True).p_b > 0.5, False)])
masses = {"predicted": compute_track_masses(rows.tree, rows), "true": compute_track_masses(rows.truth, rows)}

print(f"{len(rows)} of {len(jets)} jets have p_b > 0.5")
figure = Figure(figsize=(6, 4), layout="constrained")
axes = figure.subplots()
bin_edges = np.linspace(0, 7, 15)
for name, values in masses.items():
    if len(values):
        print(f"{name}: {len(values)} b hadrons with two or more tracks, of median mass {np.median(values):.2f} GeV")
        counts, _ = np.histogram(np.minimum(values, bin_edges[-1]), bin_edges)
        style: dict[str, Any] = (
            {"fill": True, "color": "lightgrey"} if name == "true" else {"linewidth": 2, "zorder": 2}
        )
        axes.stairs(counts, bin_edges, label=f"{name} b hadrons", **style)
axes.axvline(B_MESON_MASS, color="grey", linestyle="--", linewidth=1, label="B meson mass")
axes.set(xlabel="mass of the tracks [GeV], with overflow", ylabel="b hadrons", xlim=(0, bin_edges[-1]))
axes.legend(framealpha=1)
figure.savefig(options.figure_path, dpi=120)

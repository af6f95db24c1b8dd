"""Select the b jets in a Delphes file, and plot the b hadron's predicted momentum fraction against the true one.

The fraction is relative to the truth jet's pT, which sums the primaries above 1 GeV, neutrinos included.
"""

import argparse

import awkward as ak
import numpy as np
from matplotlib.figure import Figure
from transformers import pipeline

import jettok

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("events", help="an input file with a decay history, such as ttbar.root")
parser.add_argument("figure_path")
options = parser.parse_args()


def compute_b_fraction(trees: ak.Array) -> np.ndarray:
    """Return the pT of each tree's hardest primary b hadron divided by its root's, or NaN if it has no b hadron."""
    pdg_id = abs(trees.pid)
    is_b_hadron = (pdg_id // 100 % 100 == 5) | (pdg_id // 1000 == 5)
    b_hadron_pt = ak.max(trees.pt[is_b_hadron & (trees.parent == 0)], axis=1)
    return ak.to_numpy(ak.fill_none(b_hadron_pt / ak.firsts(trees.pt), np.nan))


predict = pipeline("jet-to-tree", model=jettok.pretrained_path())  # type: ignore[call-overload]
jets = jettok.read_jets(options.events)
if not ak.any(ak.num(jets.truth)):
    parser.error(f"{options.events} has no decay history to compare with")
is_tagged = ak.fill_none(predict(jets, tags_only=True).p_b > 0.5, False)
rows = predict(jets[is_tagged])

true_fraction = compute_b_fraction(rows.truth)
predicted_fraction = compute_b_fraction(rows.tree)
has_b_hadron = np.isfinite(true_fraction) & np.isfinite(predicted_fraction)
true_fraction = true_fraction[has_b_hadron]
predicted_fraction = predicted_fraction[has_b_hadron]
print(f"{len(rows)} of {len(jets)} jets are tagged, and {has_b_hadron.sum()} of them have a b hadron in both trees")
print(f"mean fraction: true {true_fraction.mean():.3f}, predicted {predicted_fraction.mean():.3f}")
print(f"correlation: {np.corrcoef(true_fraction, predicted_fraction)[0, 1]:.2f}")

figure = Figure(figsize=(9, 3.8), layout="constrained")
spectrum_axes, correlation_axes = figure.subplots(1, 2)
bin_edges = np.linspace(0, 1.05, 22).tolist()
spectrum_axes.hist([true_fraction, predicted_fraction], bin_edges, histtype="step", label=["true", "predicted"])
spectrum_axes.set(xlabel="b-hadron pT fraction", ylabel="jets")
spectrum_axes.legend(loc="upper left")
*_, mesh = correlation_axes.hist2d(true_fraction, predicted_fraction, bin_edges, cmin=1)
figure.colorbar(mesh, label="jets")
correlation_axes.axline((0, 0), slope=1, color="grey", linewidth=1)
correlation_axes.set(xlabel="true", ylabel="predicted")
figure.savefig(options.figure_path, dpi=120)

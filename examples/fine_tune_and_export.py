"""Fine-tune the shipped model as a b and c tagger on a Delphes file's own jets and labels, and run it in ONNX Runtime.

The Delphes card must fill Jet.Flavor, as the stock CMS and ATLAS cards do.
"""

import argparse
from pathlib import Path

import awkward as ak
import numpy as np
import onnxruntime
from scipy.stats import mannwhitneyu
from transformers import pipeline

import jettok

MAX_TEST_JETS = 1000

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("delphes_file")
parser.add_argument("output_directory", type=Path)
parser.add_argument("--feature", default="Jet.EhadOverEem", help="a branch of the jets or of their constituents")
parser.add_argument("--cut", default="pt > 25 and abs(eta) < 2.4")
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--init", default="shipped", help="the checkpoint to fine-tune")
options = parser.parse_args()

jets = jettok.read_jets(options.delphes_file, jet_collection="Jet", features=[options.feature], cut=options.cut)
# Jet.Flavor is a parton's PDG id. All but b and c form the light class, 0.
jets["label"] = ak.where(jets.label == 5, 5, ak.where(jets.label == 4, 4, 0))
is_test = jets.entry % 5 == 0
test_jets = jets[is_test][:MAX_TEST_JETS]

model_directory = options.output_directory / "model"
recipe = jettok.Recipe(
    init=options.init, task="classify", features=[options.feature], reweight=["pt", "eta"], balance_classes=True
)
jettok.train(jets[~is_test], model_directory, recipe, jettok.Budget(steps=options.steps))
rows = pipeline("jet-to-tree", model=str(model_directory))(test_jets)  # type: ignore[call-overload]
auc = mannwhitneyu(rows.p_5[rows.label == 5].tolist(), rows.p_5[rows.label == 0].tolist()).statistic
auc /= ak.sum(rows.label == 5) * ak.sum(rows.label == 0)
print(f"the AUC of b against light jets is {auc:.3f} on {len(rows):,} test jets")

graph_file = options.output_directory / "tagger.onnx"
metadata = jettok.export_tagger(model_directory, graph_file)
session = onnxruntime.InferenceSession(graph_file)
(onnx_scores,) = session.run(["outputs"], jettok.build_tagger_inputs(test_jets, metadata))
scores = np.column_stack([rows[name].to_numpy(allow_missing=False) for name in metadata["outputs"]["outputs"]])
differences = np.abs(onnx_scores - scores).max(axis=1)
print(f"ONNX Runtime's scores differ by {np.median(differences):.1e} in the median and {differences.max():.1e} at most")

"""Write a friend tree for the jets of a PFNano file, read it beside the file, and compare the tags with DeepJet's."""

import argparse
from pathlib import Path

import awkward as ak
import uproot

import jettok

DEEPJET_SCORES = {5: ("b", "Jet_btagDeepFlavB"), 4: ("c", "Jet_btagDeepFlavCvL")}  # by hadronFlavour

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("events", help="a simulated NanoAOD file with PFCands and JetPFCands")
parser.add_argument("output_directory", type=Path)
parser.add_argument("--model", default=jettok.pretrained_path())
options = parser.parse_args()

friend_path = options.output_directory / "friend.root"
print(jettok.write_predictions(options.events, friend_path, options.model, jet_collection="Jet"))

with uproot.open({options.events: "Events"}) as events, uproot.open({friend_path: "jettok"}) as friend:
    # Both trees have the same entries and the same jets, so their branches zip without any matching.
    fields = {name: events[f"Jet_{name}"].array() for name in ("pt", "hadronFlavour", "btagDeepFlavB")}
    jets = ak.zip(fields | {"p_b": friend["JettokJet_p_b"].array()})
print(f"\n{len(jets)} events with {ak.count(jets.pt)} jets. The first jets:\n    pT  DeepJet     p_b")
for jet in ak.flatten(jets)[:5]:
    print(f"{jet.pt:6.0f} {jet.btagDeepFlavB:8.3f} {jet.p_b:7.3f}")

signal_counts = {code: ak.sum(jets.hadronFlavour == code) for code in DEEPJET_SCORES}
comparisons = {code: scores for code, scores in DEEPJET_SCORES.items() if signal_counts[code]}
report_directory = options.output_directory / "report"
metrics = jettok.evaluate(
    options.events,
    report_directory,
    options.model,
    jet_collection="Jet",
    tags_only=True,
    compare=[f"{signal}={branch}" for signal, branch in comparisons.values()],
    shifted_jets=0,
)
print()
for code, (signal, branch) in comparisons.items():
    tagger = metrics["taggers"][signal]
    model_auc, deepjet_auc = (results["auc"]["light"] for results in (tagger["model"], tagger["compared"][branch]))
    print(f"AUC against light jets, from {signal_counts[code]} {signal} jets:", end=" ")
    print(f"jettok {model_auc['value']:.2f}, DeepJet {deepjet_auc['value']:.2f}")
print(f"The ROC curves and their errors are in {report_directory / 'report.html'}. Ranking needs hundreds of jets.")

"""Tag the jets of PFNano files inside a coffea processor on a local Dask cluster, and plot p_b by true flavour."""

import argparse
from typing import Any

import awkward as ak
import hist
from coffea import processor
from coffea.nanoevents import PFNanoAODSchema
from distributed import Client, LocalCluster
from matplotlib.figure import Figure
from transformers import pipeline

import jettok

FLAVOUR_NAMES = {0: "light", 4: "c", 5: "b"}


class TaggingProcessor(processor.ProcessorABC):
    def __init__(self, model: str, has_puppi_jets: bool) -> None:
        self.model = model
        self.has_puppi_jets = has_puppi_jets

    def process(self, events: Any) -> dict[str, Any]:
        jets = events.Jet[(events.Jet.pt > 20) & (abs(events.Jet.eta) < 2.5)]
        constituents = jets.constituents.pf  # events x jets x constituents
        if not self.has_puppi_jets:  # jettok applies the weights if the field is there
            constituents = ak.without_field(constituents, "puppiWeight")
        # Loading takes far less time than a chunk, and keeps the weights out of the pickled processor.
        predict = pipeline("jet-to-tree", model=self.model, tags_only=True)  # type: ignore[call-overload]
        rows = predict(jettok.jets_from_arrays(constituents, candidate=jets.constituents.pFCandsIdx))

        has_score = ~ak.is_none(rows.p_b, axis=1)  # rows has the shape of jets
        histogram = hist.Hist.new.IntCat(list(FLAVOUR_NAMES), name="flavour").Reg(20, 0, 1, name="p_b").Double()
        histogram.fill(ak.flatten(jets.hadronFlavour[has_score]), ak.flatten(rows.p_b[has_score]))
        return {"histogram": histogram, "jet_count": int(ak.count(jets.pt)), "p_b_sum": float(ak.sum(rows.p_b))}

    def postprocess(self, accumulator: Any) -> Any:
        return accumulator


if __name__ == "__main__":  # Dask's workers import this file.
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", help="simulated NanoAOD files with PFCands and JetPFCands")
    parser.add_argument("--out", required=True, help="the figure's path")
    parser.add_argument("--model", default=jettok.pretrained_path())
    parser.add_argument("--puppi", action="store_true", help="Jet holds PUPPI jets, as in Run 3")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--chunk-size", type=int, default=2000, help="events in each task")
    options = parser.parse_args()

    cluster = LocalCluster(
        n_workers=options.workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, Client(cluster) as client:
        runner = processor.Runner(
            processor.DaskExecutor(client=client), schema=PFNanoAODSchema, chunksize=options.chunk_size
        )
        result = runner({"sample": options.files}, TaggingProcessor(options.model, options.puppi), treename="Events")

    figure = Figure(figsize=(6, 4), layout="constrained")
    axes = figure.subplots()
    for code, name in FLAVOUR_NAMES.items():
        counts, edges = result["histogram"][hist.loc(code), :].to_numpy()
        axes.stairs(counts, edges, label=f"{name} ({counts.sum():.0f} jets)")
    axes.set(xlabel="$p_b$", ylabel="jets", xlim=(0, 1))
    axes.legend()
    figure.savefig(options.out, dpi=120)
    scored_count = int(result["histogram"].sum(flow=True))
    print(f"{scored_count} of {result['jet_count']} selected jets have a score")
    print(f"their mean p_b is {result['p_b_sum'] / max(scored_count, 1):.4f}")

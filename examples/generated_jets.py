"""Compare the jets that a pre-trained model generates with held-out jets, in multiplicity, mass and N-subjettiness."""

import argparse
import warnings

import awkward as ak
import fastjet
import numpy as np
from matplotlib.figure import Figure
from scipy.stats import ks_2samp

import jettok

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", help="a checkpoint from `jettok train --task pretrain`")
parser.add_argument("shards", help="jets that the model was not trained on")
parser.add_argument("figure_path")
parser.add_argument("--jets", type=int, default=3000)
options = parser.parse_args()
warnings.filterwarnings("ignore", "dcut and exclusive jets")  # fastjet warns for kT too, where they are well defined


def compute_subjettiness(constituents: ak.Array, axis_count: int) -> np.ndarray:
    """Return the unnormalised N-subjettiness around exclusive kT axes. Jets need `axis_count` constituents."""
    components = {"px": constituents.px, "py": constituents.py, "pz": constituents.pz, "E": constituents.energy}
    p4 = ak.zip(components, with_name="Momentum4D", behavior=constituents.behavior)
    clustering = fastjet.ClusterSequence(p4, fastjet.JetDefinition(fastjet.kt_algorithm, 10.0))
    constituent, axis = ak.unzip(ak.cartesian([p4, clustering.exclusive_jets(n_jets=axis_count)], nested=True))
    return ak.to_numpy(ak.sum(p4.pt * ak.min(constituent.deltaR(axis), axis=2), axis=1))


def compute_observables(jets: ak.Array) -> dict[str, np.ndarray]:
    reco = ak.values_astype(jettok.attach_vector_behavior(jets).reco, np.float64)
    constituents = jettok.leaves(reco)
    constituent_counts = ak.to_numpy(ak.num(constituents))
    tau1, tau2, tau3 = (compute_subjettiness(constituents[constituent_counts > 3], count) for count in (1, 2, 3))
    return {
        "constituents": constituent_counts,
        "mass (GeV)": np.maximum(ak.to_numpy(reco[:, 0].mass), 0),
        "tau21": tau2 / tau1,
        "tau32": tau3 / tau2,
    }


def format_mean(values: np.ndarray) -> str:
    return f"{values.mean():.3f} ± {values.std() / len(values) ** 0.5:.3f}"


jets = ak.from_parquet(options.shards)
jets = jets[np.random.default_rng(0).permutation(len(jets))[: options.jets]]
generator = jettok.JetGenerator(jettok.JetTreeForConditionalGeneration.from_pretrained(options.model))
held_out = compute_observables(jets)
generated = compute_observables(generator.sample(like=jets))

figure = Figure(figsize=(11, 2.8), layout="constrained")
for name, axes in zip(held_out, figure.subplots(1, len(held_out)), strict=True):
    samples = {"held out": held_out[name], "generated": generated[name]}
    upper_limit = np.quantile(np.concatenate([*samples.values()]), 0.995)
    bin_edges = np.arange(0.5, upper_limit + 1) if name == "constituents" else np.linspace(0, upper_limit, 26)
    for label, values in samples.items():
        axes.hist(np.minimum(values, bin_edges[-1]), bin_edges, histtype="step", label=label)
    axes.set_xlabel(name)
    means = ", ".join(f"{label} {format_mean(values)}" for label, values in samples.items())
    print(f"{name}: {means}; Kolmogorov distance {ks_2samp(*samples.values()).statistic:.3f}")
figure.axes[0].set_ylabel("jets")
figure.axes[-1].legend(loc="upper left")
figure.savefig(options.figure_path, dpi=100)

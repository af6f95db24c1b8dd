"""Compare the built-in "cms" detector with Delphes on the default processes: print a table, and optionally a figure.

Needs DelphesPythia8 on the PATH. Exits with 1 unless every row agrees within 5% or two standard errors.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path

import awkward as ak
import matplotlib.pyplot as plt
import numpy as np

from jettok.jagged import Columns, Jagged
from jettok.jets.definition import JetDefinition
from jettok.physics.classes import CLASS_NAMES, UNKNOWN
from jettok.physics.kinematics import compute_mass, compute_pt
from jettok.physics.pdg import FLAVOURS
from jettok.simulation.processes import Simulation
from jettok.storage.shard_builder import simulate_shards
from jettok.trees.schema import RECO_DTYPES, TRUTH_DTYPES
from jettok.trees.traversal import get_root_p4

BOOTSTRAP_COUNT = 100
RELATIVE_TOLERANCE = 0.05
KNOWN_CLASS_NAMES = {code: name for code, name in CLASS_NAMES.items() if code != UNKNOWN}
KNOWN_FLAVOURS = {code: name for code, name in FLAVOURS.items() if name != "unknown"}
HISTOGRAM_STYLES = {"Delphes": {"fill": True, "color": "0.8"}, "built-in": {"color": "C3", "linewidth": 1.5}}


def simulate_observables(directory: Path, simulation: Simulation) -> Columns:
    """Simulate a sample into `directory`, or reuse it, and return arrays of shape (jets,)."""
    simulate_shards(directory, simulation, JetDefinition())
    jets = ak.from_parquet(directory)
    reco = Jagged.from_awkward(jets["reco"], RECO_DTYPES)
    truth_pt = compute_pt(get_root_p4(Jagged.from_awkward(jets["truth"], TRUTH_DTYPES)))
    return {
        **{name: reco.count(np.abs(reco["pid"]) == code) for code, name in KNOWN_CLASS_NAMES.items()},
        "response": compute_pt(get_root_p4(reco)) / np.where(truth_pt > 0, truth_pt, np.nan),
        "mass": compute_mass(get_root_p4(reco)),
        "track_count": reco.count(reco["d0_err"] > 0),
        "displaced_count": reco.count(np.abs(reco["d0"]) > 3 * reco["d0_err"]),
        "flavour": ak.to_numpy(jets["flavour"]),
    }


def compute_statistics(jets: Columns) -> dict[str, float]:
    statistics: dict[str, float] = {f"{name}s per jet": jets[name].mean() for name in KNOWN_CLASS_NAMES.values()}
    lower, median, upper = np.nanquantile(jets["response"], [0.16, 0.5, 0.84])
    statistics["pT response (median)"] = median
    statistics["pT resolution"] = (upper - lower) / 2 / median
    statistics["mean jet mass, GeV"] = jets["mass"].mean()
    for code, name in KNOWN_FLAVOURS.items():
        has_flavour = jets["flavour"] == code
        displaced_fraction = jets["displaced_count"][has_flavour].sum() / jets["track_count"][has_flavour].sum()
        statistics[f"tracks beyond 3 sigma in d0, {name}"] = displaced_fraction
    return statistics


def compute_standard_errors(jets: Columns) -> np.ndarray:
    """The bootstrap error of each value of `compute_statistics`."""
    jet_count = len(jets["mass"])
    resamples = np.random.default_rng(0).integers(jet_count, size=(BOOTSTRAP_COUNT, jet_count))
    replicas = (compute_statistics({name: column[indices] for name, column in jets.items()}) for indices in resamples)
    return np.std([list(statistics.values()) for statistics in replicas], axis=0)


def print_comparison(delphes_jets: Columns, builtin_jets: Columns) -> bool:
    """Print a Markdown table, and return whether all of its rows agree."""
    expected = compute_statistics(delphes_jets)
    actual = compute_statistics(builtin_jets)
    errors = np.hypot(compute_standard_errors(delphes_jets), compute_standard_errors(builtin_jets))
    all_agree = True
    print("| | Delphes | built-in | difference |\n|---|---|---|---|")
    for name, error in zip(expected, errors, strict=True):
        difference = actual[name] / expected[name] - 1
        relative_error = error / expected[name]
        all_agree &= abs(difference) <= max(RELATIVE_TOLERANCE, 2 * relative_error)
        print(f"| {name} | {expected[name]:.3f} | {actual[name]:.3f} | {difference:+.1%} ± {relative_error:.1%} |")
    return all_agree


def plot_distributions(jets_by_detector: dict[str, Columns], path: Path) -> None:
    panels: list[tuple[str, Callable[[Columns], np.ndarray], np.ndarray]] = [
        ("charged hadrons", lambda jets: jets["charged hadron"], np.arange(-0.5, 22)),
        ("photons", lambda jets: jets["photon"], np.arange(-0.5, 14)),
        ("neutral hadrons", lambda jets: jets["neutral hadron"], np.arange(-0.5, 7)),
        ("reco pT / truth pT", lambda jets: jets["response"], np.linspace(0.3, 1.8, 31)),
        ("jet mass [GeV]", lambda jets: jets["mass"], np.linspace(0, 20, 31)),
        (
            "tracks beyond 3 sigma in b jets",
            lambda jets: jets["displaced_count"][jets["flavour"] == 5],
            np.arange(-0.5, 11),
        ),
    ]
    figure, axes = plt.subplots(2, 3, figsize=(10, 5.5), layout="constrained")
    for axis, (title, get_values, edges) in zip(axes.flat, panels, strict=True):
        for name, jets in jets_by_detector.items():
            values = get_values(jets)
            axis.stairs(np.histogram(values, edges)[0] / len(values), edges, label=name, **HISTOGRAM_STYLES[name])
        axis.set(xlabel=title, ylabel="fraction of jets")
    axes.flat[0].legend(frameon=False)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="for the two samples, which are kept")
    parser.add_argument("--jets", type=int, default=20_000)
    parser.add_argument("--plot", type=Path, help="the path of the figure")
    options = parser.parse_args()
    delphes_jets = simulate_observables(
        options.directory / "delphes", Simulation(options.jets, seed=101, detector="delphes")
    )
    builtin_jets = simulate_observables(options.directory / "builtin", Simulation(options.jets, seed=102))
    all_agree = print_comparison(delphes_jets, builtin_jets)
    if options.plot:
        plot_distributions({"Delphes": delphes_jets, "built-in": builtin_jets}, options.plot)
    sys.exit(0 if all_agree else "the detectors disagree")


if __name__ == "__main__":
    main()

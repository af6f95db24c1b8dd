"""Fit loss = E + A / N^a + B / D^b to runs with N weights in their layers and D jets, and test it on a larger run.

The shards must hold more jets than the largest run draws, so that no jet is seen twice.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.optimize import curve_fit
from torch.utils.flop_counter import FlopCounterMode
from training_run import run_training

import jettok

# N and D are divided by these, which keeps the fit well conditioned.
REFERENCE_WEIGHT_COUNT = 1e5
REFERENCE_JET_COUNT = 1e4

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("shards", type=Path)
parser.add_argument("work_directory", type=Path, help="for the runs and law.png")
parser.add_argument("--widths", type=int, nargs="+", default=[16, 32, 64])
parser.add_argument("--steps", type=int, nargs="+", default=[200, 400, 800])
parser.add_argument("--held-out", type=int, nargs=2, default=[96, 1600], metavar=("WIDTH", "STEPS"))
parser.add_argument("--rate", type=float, default=0.008)
options = parser.parse_args()


def measure_run(width: int, steps: int) -> dict[str, Any]:
    """Return the results of a training run, with its `model` and the `weight_count` of its layers."""
    results = run_training(options.shards, options.work_directory, width, steps, options.rate, 2, parametrization="mup")
    model = jettok.JetTreeForConditionalGeneration.from_pretrained(results["directory"])
    weight_count = sum(weight.numel() for name, weight in model.named_parameters() if ".layers." in name)
    return results | {"model": model, "weight_count": weight_count}


def predict_loss(
    counts: Any, min_loss: float, size_scale: float, size_exponent: float, data_scale: float, data_exponent: float
) -> Any:
    weight_count, jet_count = counts
    size_term = size_scale * (weight_count / REFERENCE_WEIGHT_COUNT) ** -size_exponent
    data_term = data_scale * (jet_count / REFERENCE_JET_COUNT) ** -data_exponent
    return min_loss + size_term + data_term


def count_flops_per_jet(model: Any) -> float:
    jets = list(jettok.load_jets(options.shards).shuffle(0).take(256))
    batch = jettok.PackingCollator(jettok.JetTokenizer())(jets)
    with FlopCounterMode(display=False) as counter:
        model.train()(**batch, num_items_in_batch=1).loss.backward()
    return counter.get_total_flops() / len(jets)


runs = [measure_run(width, steps) for width in options.widths for steps in options.steps]
weight_counts, jet_counts, losses = (
    np.array([run[key] for run in runs], float) for key in ("weight_count", "jets", "validation_loss")
)
parameters, covariance = curve_fit(
    predict_loss,
    (weight_counts, jet_counts),
    losses,
    p0=[2, 0.1, 0.4, 0.2, 0.4],
    bounds=(0, [9, 9, 2, 9, 2]),
    max_nfev=9999,
)
min_loss, size_scale, size_exponent, data_scale, data_exponent = parameters
_, _, size_exponent_error, _, data_exponent_error = np.sqrt(np.diag(covariance))
print(
    f"loss = {min_loss:.3f} + {size_scale:.3f} (N / {REFERENCE_WEIGHT_COUNT:,.0f})^-{size_exponent:.2f}"
    f" + {data_scale:.3f} (D / {REFERENCE_JET_COUNT:,.0f})^-{data_exponent:.2f}"
)
print(f"the errors of the exponents are {size_exponent_error:.2f} and {data_exponent_error:.2f}")

held_out = measure_run(*options.held_out)
measured_loss = held_out["validation_loss"]
expected_loss = predict_loss((held_out["weight_count"], held_out["jets"]), *parameters)
print(f"held-out run: {held_out['weight_count']:,} weights and {held_out['jets']:,} jets")
print(f"measured loss {measured_loss:.4f}, expected {expected_loss:.4f} ({expected_loss / measured_loss - 1:+.2%})")

flops_per_weight = count_flops_per_jet(held_out["model"]) / held_out["weight_count"]
for jet_count in (6.4e6, 1e8):
    # At a fixed product N D, the loss is minimal where both terms have the same logarithmic derivative.
    data_slope = data_exponent * data_scale * (jet_count / REFERENCE_JET_COUNT) ** -data_exponent
    weight_count = REFERENCE_WEIGHT_COUNT * (size_exponent * size_scale / data_slope) ** (1 / size_exponent)
    flops = flops_per_weight * weight_count * jet_count
    print(f"extrapolated to {jet_count:,.0f} jets: {weight_count:.2g} weights, {flops:.1g} FLOP")

figure = Figure(figsize=(5.5, 3.8), layout="constrained")
axes = figure.subplots()
jet_grid = np.geomspace(0.8 * jet_counts.min(), 1.3 * held_out["jets"])
for weight_count in (*np.unique(weight_counts), held_out["weight_count"]):
    curve = predict_loss((weight_count, jet_grid), *parameters)
    (line,) = axes.semilogx(jet_grid, curve, label=f"{weight_count:,.0f} weights")
    has_size = weight_counts == weight_count
    axes.plot(jet_counts[has_size], losses[has_size], "o", color=line.get_color())
axes.plot(held_out["jets"], measured_loss, "*", color=line.get_color(), markersize=13, label="held out")
axes.set(xlabel="jets seen", ylabel="validation loss")
ticks = [*np.unique(jet_counts), held_out["jets"]]
axes.set_xticks(ticks, [f"{count:,.0f}" for count in ticks])
axes.minorticks_off()
axes.legend()
figure.savefig(options.work_directory / "law.png", dpi=100)

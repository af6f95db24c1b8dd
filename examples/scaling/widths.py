"""Sweep the learning rate at several widths under each parametrization, then compare u-muP with and without FP8."""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from training_run import run_training

import jettok

PARAMETRIZATIONS = ("standard", "mup", "umup")

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("shards", type=Path)
parser.add_argument("work_directory", type=Path, help="for the runs and widths.png")
parser.add_argument("--widths", type=int, nargs="+", default=[32, 96, 256])
parser.add_argument("--rates", type=float, nargs="+", default=[0.003, 0.006, 0.012, 0.024, 0.048])
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--fp8-steps", type=int, default=600)
options = parser.parse_args()


def measure_loss(width: int, learning_rate: float, steps: int, **config_fields: object) -> float:
    """Return the validation loss, or NaN if the run diverges."""
    try:
        results = run_training(options.shards, options.work_directory, width, steps, learning_rate, 1, **config_fields)
    except jettok.DivergedError:
        return np.nan
    return results["validation_loss"]


figure = Figure(figsize=(10, 3.4), layout="constrained")
best_rates = {}
for name, axes in zip(PARAMETRIZATIONS, figure.subplots(1, len(PARAMETRIZATIONS), sharey=True), strict=True):
    for width in options.widths:
        losses = [measure_loss(width, rate, options.steps, parametrization=name) for rate in options.rates]
        best_rates[name, width] = options.rates[np.nanargmin(losses)]
        (line,) = axes.semilogx(options.rates, losses, ".-", label=f"width {width}")
        axes.plot(best_rates[name, width], np.nanmin(losses), "o", color=line.get_color(), markersize=9)
    axes.set(title=name, xlabel="learning rate")
    axes.set_xticks(options.rates, map(str, options.rates))
    axes.minorticks_off()
figure.axes[0].set_ylabel("validation loss")
figure.axes[0].legend()
figure.savefig(options.work_directory / "widths.png", dpi=100)

for (name, width), rate in best_rates.items():
    print(f"{name}, width {width}: the best rate is {rate}")
width = options.widths[len(options.widths) // 2]
float32_loss, fp8_loss = (
    measure_loss(width, best_rates["umup", width], options.fp8_steps, parametrization="umup", fp8=use_fp8)
    for use_fp8 in (False, True)
)
print(
    f"u-muP at width {width}: loss {float32_loss:.4f}, and {fp8_loss:.4f} in FP8 ({fp8_loss / float32_loss - 1:+.2%})"
)

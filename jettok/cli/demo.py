"""`jettok demo`: simulation, training, prediction and evaluation at laptop scale."""

import time
from pathlib import Path
from typing import Annotated

from typer import Option

from jettok.cli.console import load_predictor, silence_transformers
from jettok.cli.show import print_jet, save_figure
from jettok.cli.train import format_training_summary
from jettok.simulation.processes import Simulation
from jettok.training.settings import Budget, Recipe

# Training ends this many minutes after the start, within the limits below, so a slower machine trains for less time.
TRAINING_DEADLINE_MINUTES = 3.0
MIN_TRAINING_MINUTES = 1.0
MAX_TRAINING_MINUTES = 2.0

# The shipped model was trained on neither seed.
TRAIN_SEED = 2000
TEST_SEED = 2001


def _simulate_split(directory: Path, jet_count: int, seed: int) -> None:
    from jettok.jets.definition import JetDefinition
    from jettok.progress import show_progress
    from jettok.storage.shard_builder import simulate_shards

    print(f"\nSimulating {jet_count:,} jets to {directory.name} on, into {directory}", flush=True)
    with show_progress("simulating") as bar:
        cut_flow = simulate_shards(directory, Simulation(jet_count, seed=seed), JetDefinition(), progress=bar.set_count)
    print(cut_flow)


def _train_tiny_model(directory: Path, budget: Budget) -> None:
    from jettok.training.run_directory import RESULTS_FILE
    from jettok.training.train import train

    model_directory = directory / "model"
    if not (model_directory / RESULTS_FILE).exists():
        print("\nTraining a tiny model", flush=True)
        recipe = Recipe("tiny", batch_tokens=2048, learning_rate=0.01)
        if results := train(directory / "train", model_directory, recipe, budget):
            print(format_training_summary(results, model_directory))


def _measure_flavour_accuracy(directory: Path) -> float:
    import awkward as ak

    from jettok.inference.files import predict_files
    from jettok.inference.tagging import is_correctly_tagged
    from jettok.progress import show_progress
    from jettok.readers.base import ReadOptions

    predictions_path = directory / "predictions.parquet"
    with show_progress("predicting") as bar:
        predictor = load_predictor(directory / "model", samples=0)
        predict_files(directory / "test", predictions_path, predictor, ReadOptions(), bar.set_count)
    rows = ak.from_parquet(predictions_path)
    is_correct = is_correctly_tagged(rows, ak.to_numpy(rows["flavour"]))
    standard_error = is_correct.std() / len(rows) ** 0.5
    print(f"its flavour accuracy on {len(rows):,} test jets is {is_correct.mean():.3f} +- {standard_error:.3f}")
    return float(is_correct.mean())


def _evaluate_shipped_model(directory: Path, shifted_jet_count: int) -> None:
    import awkward as ak

    from jettok.evaluation.evaluate import PREDICTIONS_FILE, evaluate
    from jettok.evaluation.formatting import format_summary
    from jettok.evaluation.outputs import REPORT_FILE
    from jettok.physics.pdg import TAU

    print("\nEvaluating the model that comes with jettok on the same jets", flush=True)
    output_directory = directory / "shipped"
    metrics = evaluate(directory / "test", output_directory, shifted_jets=shifted_jet_count)
    print(format_summary(metrics))

    rows = ak.from_parquet(output_directory / PREDICTIONS_FILE)
    tau_jet = rows[ak.argmax(rows["flavour"] == TAU)].to_list()
    figure_path = directory / "jet.png"
    print("\nThe first tau jet among them:")
    print_jet(tau_jet, ("truth", "tree"))
    save_figure(tau_jet, figure_path)
    print(f"\nIt is drawn in {figure_path}, and the report is {output_directory / REPORT_FILE}")
    print(f"Browse others with: jettok show {output_directory / PREDICTIONS_FILE} --out {directory / 'jets.html'}")


def run_demo(directory: Path, train_jets: int = 10_000, test_jets: int = 750, budget: Budget | None = None) -> float:
    """Run the demo, reusing the jets and the model of an earlier run. Returns the tiny model's flavour accuracy."""
    start_time = time.monotonic()
    _simulate_split(directory / "train", train_jets, TRAIN_SEED)
    _simulate_split(directory / "test", test_jets, TEST_SEED)
    silence_transformers()
    remaining_minutes = TRAINING_DEADLINE_MINUTES - (time.monotonic() - start_time) / 60
    minutes = min(max(remaining_minutes, MIN_TRAINING_MINUTES), MAX_TRAINING_MINUTES)
    _train_tiny_model(directory, budget or Budget(minutes))
    accuracy = _measure_flavour_accuracy(directory)
    _evaluate_shipped_model(directory, shifted_jet_count=test_jets // 15)
    return accuracy


def demo_command(
    out: Annotated[Path, Option(help="The directory for the jets, the model and the predictions.")] = Path("demo"),
    quick: Annotated[bool, Option("--quick", help="A few jets and steps, to check an installation.")] = False,
) -> None:
    """Simulate, train a tiny model, and evaluate the shipped model, in about five minutes."""
    if quick:
        run_demo(out, train_jets=50, test_jets=25, budget=Budget(steps=3))
    else:
        run_demo(out)

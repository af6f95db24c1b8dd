"""`jettok train`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from jettok.cli.console import silence_transformers
from jettok.cli.options import Seed, Weights
from jettok.training.settings import (
    BACKBONE_LEARNING_RATE,
    DEFAULT_LEARNING_RATE,
    DEFAULT_MINUTES,
    FINE_TUNING_LEARNING_RATE,
    Budget,
    Recipe,
)


def format_training_summary(results: Mapping[str, Any], model_directory: Path) -> str:
    """The lines to print for the results that `train` returns."""
    lines = [
        f"trained on {results['jets']:,} jets in {results['steps']:,} steps at {results['jets_per_second']:,.0f} jets/s"
    ]
    if results["validation_loss"] is None:
        lines.append("too few events for a validation split")
    else:
        scores = [
            f"{name} {value:.3f}"
            for name in ("loss", "accuracy")
            if (value := results[f"validation_{name}"]) is not None
        ]
        lines.append(f"on {results['validation_jets']:,} validation jets: {', '.join(scores)}")
    return "\n".join([*lines, f"the model is in {model_directory}"])


def train_command(
    data: Annotated[list[Path], Argument(help="Directories of shards.")],
    out: Annotated[Path, Option(help="A new directory for the model. The same command resumes it.")],
    config: Annotated[str, Option(help="tiny, small, base, large, xl or a JSON file.")] = Recipe.config,
    minutes: Annotated[
        float | None, Option(help=f"The time budget. [default: {DEFAULT_MINUTES:g} without --steps]")
    ] = None,
    steps: Annotated[int | None, Option(help="A budget in steps, which makes the run reproducible.")] = None,
    scheme: Annotated[str, Option(help="The token scheme: compact or verbose.")] = Recipe.scheme,
    bins: Annotated[int | None, Option(help="The resolution of the tokens; see JetTokenizer.")] = Recipe.bins,
    order: Annotated[str, Option(help="Sort children by pt or energy.")] = Recipe.order,
    init: Annotated[
        str | None, Option(help="A checkpoint to start from, or `shipped`; it keeps its size and tokens.")
    ] = Recipe.init,
    batch_tokens: Annotated[int, Option(min=1, help="Target tokens in a step.")] = Recipe.batch_tokens,
    packer: Annotated[str, Option(help="streaming, shortest-first or longest-first.")] = Recipe.packer,
    learning_rate: Annotated[
        float | None,
        Option(
            help=f"[default: {DEFAULT_LEARNING_RATE:g}; with --init "
            f"{FINE_TUNING_LEARNING_RATE:g}, or {BACKBONE_LEARNING_RATE:g} from a backbone]"
        ),
    ] = None,
    save_minutes: Annotated[float, Option(min=0, help="The time between checkpoints.")] = Budget.save_minutes,
    seed: Seed = Recipe.seed,
    task: Annotated[str, Option(help="translate, pretrain (needs no truth) or classify.")] = Recipe.task,
    classes: Annotated[
        str | None, Option(help="The column to classify by: label or flavour. [default: label, if the jets have one]")
    ] = None,
    weights: Weights = Recipe.weights,
    cut: Annotated[
        str | None, Option(help="Train on the jets that pass, such as 'pt > 30 and abs(eta) < 2.4'.")
    ] = None,
    max_events: Annotated[
        int | None, Option(min=1, help="Train on the first events of each input file or simulated process.")
    ] = None,
    balance_classes: Annotated[
        bool, Option("--balance-classes", help="Give every class, or a translator's flavours, the same total weight.")
    ] = False,
    reweight: Annotated[
        list[str] | None, Option(help="Variables in which all classes get the same distribution, such as pt,eta.")
    ] = None,
    features: Annotated[
        list[str] | None, Option(help="Extra inputs that `convert --features` stored, repeated or with commas.")
    ] = None,
    report_to: Annotated[list[str] | None, Option(help="Where Trainer also logs, such as tensorboard.")] = None,
) -> None:
    """Train a model to translate reco trees into truth trees, or pre-train one, or train a classifier."""
    recipe = Recipe(
        config=config,
        scheme=scheme,
        bins=bins,
        order=order,
        init=init,
        batch_tokens=batch_tokens,
        packer=packer,
        learning_rate=learning_rate,
        seed=seed,
        task=task,
        classes=classes,
        weights=weights,
        cut=cut,
        max_events=max_events,
        balance_classes=balance_classes,
        reweight=reweight,
        features=features,
    )
    budget = Budget(minutes, steps, save_minutes)
    silence_transformers()
    from jettok.training.train import train

    # In distributed training, only the main process gets the results.
    if results := train(data, out, recipe, budget, report_to=report_to or ()):
        print(format_training_summary(results, out))

"""`jettok predict`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jettok.cli.console import load_predictor
from jettok.cli.options import (
    AdjustMasses,
    Beams,
    Model,
    ModelMinPt,
    ModelRadius,
    ModelWorkers,
    Scheduler,
    add_read_options,
)
from jettok.inference.settings import DEFAULT_SAMPLES

if TYPE_CHECKING:
    from jettok.readers.base import ReadOptions


@add_read_options
def predict_command(
    inputs: Annotated[list[Path], Argument(help="Shards, or anything that convert takes.")],
    out: Annotated[
        Path,
        Option(help="A .parquet file with a row for each jet, or a .root friend tree with an entry for each event."),
    ],
    read_options: "ReadOptions",
    model: Model = None,
    radius: ModelRadius = None,
    min_pt: ModelMinPt = None,
    beams: Beams = None,
    samples: Annotated[
        int | None,
        Option(
            help="Trees to sample and keep for each jet; 0 is greedy search. "
            f"[default: 0 for a model with refinement heads, such as the shipped one; else {DEFAULT_SAMPLES}, not kept]"
        ),
    ] = None,
    tags_only: Annotated[bool, Option("--tags-only", help="Only the columns that need no tree: fastest.")] = False,
    adjust_masses: AdjustMasses = True,
    workers: ModelWorkers = 1,
    scheduler: Scheduler = None,
) -> None:
    """Write each jet's decay tree, flavour probabilities and truth pT."""
    predictor = load_predictor(
        model,
        radius,
        min_pt,
        beams=beams,
        samples=samples,
        tags_only=tags_only,
        adjust_masses=adjust_masses,
        seed=read_options.seed,
    )
    from jettok.inference.files import predict_files
    from jettok.progress import show_progress

    with show_progress("predicting") as bar:
        cut_flow = predict_files(inputs, out, predictor, read_options, bar.set_count, workers, scheduler)
    print(cut_flow)

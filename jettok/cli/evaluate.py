"""`jettok evaluate`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option
from wrapt import register_post_import_hook

from jettok.cli.console import silence_transformers
from jettok.cli.options import (
    AdjustMasses,
    Beams,
    Model,
    ModelMinPt,
    ModelRadius,
    ModelWorkers,
    Scheduler,
    Weights,
    add_read_options,
)
from jettok.cut_flow import CutFlow

if TYPE_CHECKING:
    from jettok.readers.base import ReadOptions


@add_read_options
def evaluate_command(
    data: Annotated[
        list[Path], Argument(help="Shards or files with a truth or labels, or stored predictions to score again.")
    ],
    out: Annotated[Path, Option(help="A directory for metrics.json, report.html, the plots and the predictions.")],
    read_options: "ReadOptions",
    model: Model = None,
    compare: Annotated[
        list[str] | None,
        Option(
            metavar="[SIGNAL=]COLUMN",
            help="Overlay another tagger's field or branch, such as Jet_btagDeepFlavB or c=Jet_btagDeepFlavCvL; may be "
            "repeated. [default SIGNAL: the first of b, c, tau and g that has jets]",
        ),
    ] = None,
    efficiency: Annotated[
        float | None,
        Option(help="The signal efficiency of the cut in the plots against pT and eta. [default: 0.7 for b]"),
    ] = None,
    use_labels: Annotated[
        bool, Option("--use-labels", help="Take the flavour from the label even if the jets have truth trees.")
    ] = False,
    tags_only: Annotated[bool, Option("--tags-only", help="Generate and score no trees: fastest.")] = False,
    radius: ModelRadius = None,
    min_pt: ModelMinPt = None,
    beams: Beams = None,
    samples: Annotated[
        int | None, Option(help="Trees to sample for each jet; 0 is greedy search. [default: as for predict]")
    ] = None,
    adjust_masses: AdjustMasses = True,
    shifted_jets: Annotated[
        int | None, Option(min=0, help="The number of jets to repeat with each detector shift. [default: 1000]")
    ] = None,
    weights: Weights = True,
    workers: ModelWorkers = 1,
    scheduler: Scheduler = None,
) -> None:
    """Score a model or its stored predictions against the true trees or labels, beside baselines and other taggers."""
    from jettok.evaluation.evaluate import evaluate
    from jettok.evaluation.formatting import format_summary
    from jettok.evaluation.outputs import REPORT_FILE

    register_post_import_hook(lambda _: silence_transformers(), "transformers")  # Stored predictions do not import it.
    metrics = evaluate(
        data,
        out,
        model,
        compare=compare or (),
        efficiency=efficiency,
        use_labels=use_labels,
        weights=weights,
        tags_only=tags_only,
        radius=radius,
        min_pt=min_pt,
        beams=beams,
        samples=samples,
        adjust_masses=adjust_masses,
        shifted_jets=shifted_jets,
        workers=workers,
        scheduler=scheduler,
        **asdict(read_options),
    )
    print(CutFlow(metrics["tally"]), format_summary(metrics), f"the report is {out / REPORT_FILE}", sep="\n\n")

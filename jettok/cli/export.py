"""`jettok export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from jettok.cli.console import silence_transformers


def export_command(
    out: Annotated[Path, Option(help="The file to write: .onnx for ONNX Runtime, or .pt2 for torch.export.")],
    model: Annotated[str, Argument(help="A directory that `jettok train` wrote, a Hub name, or shipped.")] = "shipped",
    detector: Annotated[str | None, Option(help="The detector that the graph assumes, such as cms.")] = None,
) -> None:
    """Write a model's tags, without trees, as a graph that runs without jettok."""
    silence_transformers()
    from jettok.export.files import export_tagger

    metadata = export_tagger(model, out, detector)
    print(f"{out} takes {' and '.join(metadata['inputs'])}, and gives {', '.join(metadata['outputs'])}")

"""`jettok convert`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from jettok.cli.options import Algorithm, Scheduler, ShardDirectory, Workers, add_read_options

if TYPE_CHECKING:
    from jettok.readers.base import ReadOptions


@add_read_options
def convert_command(
    files: Annotated[list[Path], Argument(help="Files, directories or glob patterns.")],
    out: ShardDirectory,
    read_options: "ReadOptions",
    radius: Annotated[float, Option(help="Of the anti-kT jets, or of the truth cone of a --jet-collection.")] = 0.4,
    min_pt: Annotated[float, Option(help="The jets' pT cut, in GeV. For a --jet-collection, use --cut.")] = 20.0,
    algorithm: Algorithm = "ca",
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Find the jets in files, or take the files' own, and write them with their trees."""
    from jettok.jets.definition import JetDefinition
    from jettok.progress import show_progress
    from jettok.storage.shard_builder import convert_files

    definition = JetDefinition(radius, min_pt, algorithm)
    with show_progress("converting") as bar:
        cut_flow = convert_files(
            files, out, definition, read_options, workers=workers, scheduler=scheduler, progress=bar.set_count
        )
    print(cut_flow)

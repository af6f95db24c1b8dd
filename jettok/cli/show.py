"""`jettok show`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from jettok.cli.console import load_predictor
from jettok.cli.options import Beams, Model, ModelMinPt, ModelRadius, add_read_options
from jettok.errors import JettokError

if TYPE_CHECKING:
    import awkward as ak

    from jettok.inference.predictor import Predictor
    from jettok.readers.base import ReadOptions

FIGURE_FORMATS = ("svg", "png", "pdf")
REDIRECTED_WIDTH = 160  # characters, when stdout is not a terminal


def _select_jets(batches: Iterator["ak.Array"], start: int, count: int, path: Path) -> "ak.Array":
    """Up to `count` jets from the index `start`. The batches after them are not read."""
    import awkward as ak

    selected = []
    batch_start = 0
    for jets in batches:
        if start < batch_start + len(jets):
            selected.append(ak.to_packed(jets[max(start - batch_start, 0) : start + count - batch_start]))
        batch_start += len(jets)
        if batch_start >= start + count:
            break
    if not selected:
        raise JettokError(f"{path}: --jet {start} is out of range: there are only {batch_start} jets")
    return ak.concatenate(selected)


def _read_stored_rows(path: Path, read_options: "ReadOptions") -> Iterator["ak.Array"]:
    from jettok.cuts import select_jets
    from jettok.storage.predictions import read_predictions

    for rows in read_predictions(path):
        yield rows[select_jets(rows, read_options.cut)] if read_options.cut else rows


def _predict_jets(
    path: Path, start: int, count: int, predictor: "Predictor", read_options: "ReadOptions"
) -> "ak.Array":
    import awkward as ak

    from jettok.progress import map_with_progress
    from jettok.storage.predictions import is_predictions_file
    from jettok.storage.sources import split_jets

    if is_predictions_file(path):
        predictor.refuse_overrides(str(path))
        batches = _read_stored_rows(path, read_options)
    else:
        batches = (jets for source in predictor.open_sources(path, read_options) for jets, _ in source())
    jets = _select_jets(batches, start, count, path)
    return ak.concatenate(map_with_progress(predictor, split_jets(jets, predictor.batch_size), "predicting"))


def print_jet(jet: dict[str, Any], sides: tuple[str, ...] = ("reco", "truth", "tree")) -> None:
    """Print a jet's description and the trees in the fields `sides`, side by side if the terminal is wide enough."""
    from rich.columns import Columns
    from rich.console import Console
    from rich.text import Text

    from jettok.visualization.text import TEXT_LEGEND, TITLES, describe_jet, format_tree

    print(*describe_jet(jet), TEXT_LEGEND, sep="\n")
    panels = [
        Text.assemble("\n", (TITLES[side], "bold"), "\n", format_tree(jet[side]) if jet[side] else "none")
        for side in sides
        if side in jet
    ]
    Console(width=None if Console().is_terminal else REDIRECTED_WIDTH).print(Columns(panels, padding=(0, 4)))


def _get_output_format(path: Path) -> str:
    output_format = path.suffix.lower().lstrip(".")
    if output_format not in (*FIGURE_FORMATS, "html"):
        raise JettokError(f"--out must end in .svg, .png, .pdf or .html, not {str(path)!r}")
    return output_format


def _write_output(path: Path, content: bytes) -> None:
    from jettok.storage.atomic import write_atomically

    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)


def save_figure(jet: dict[str, Any], path: Path, complete: bool = False) -> None:
    from jettok.visualization.figures import draw, render_figure

    _write_output(path, render_figure(draw(jet, complete=complete), _get_output_format(path)))


def _save_page(rows: "ak.Array", path: Path, max_jets: int, first_index: int, title: str) -> None:
    from jettok.visualization.page import format_html

    _write_output(path, format_html(rows, max_jets, first_index=first_index, title=title).encode())
    end_index = first_index + min(len(rows), max_jets)
    print(f"Wrote jets {first_index} to {end_index - 1} to {path}.")
    if len(rows) > max_jets:
        print(f"The input has more: raise --max-jets from {max_jets}, or continue with --jet {end_index}.")


@add_read_options
def show_command(
    path: Annotated[Path, Argument(metavar="INPUT", help="Predictions, shards, or anything that convert takes.")],
    read_options: "ReadOptions",
    jet: Annotated[int, Option(min=0, help="The jet's index in the input, from 0. A page starts with it.")] = 0,
    model: Model = None,
    out: Annotated[
        Path | None, Option(help="Draw the jet into this .svg, .png or .pdf file, or many jets into this .html page.")
    ] = None,
    complete: Annotated[
        bool, Option("--complete", help="Draw every node in a larger figure, instead of a summary on a slide.")
    ] = False,
    max_jets: Annotated[int | None, Option(min=1, help="The number of jets on an .html page. [default: 100]")] = None,
    beams: Beams = None,
    radius: ModelRadius = None,
    min_pt: ModelMinPt = None,
) -> None:
    """Print or draw a jet's trees, or write a page to browse many jets."""
    from jettok.storage.predictions import is_predictions_file, refuse_input_options
    from jettok.visualization.text import DEFAULT_MAX_JETS

    is_page = out is not None and _get_output_format(out) == "html"  # validated before the model is loaded
    if max_jets and not is_page:
        raise JettokError(f"--max-jets {max_jets} applies only to a page: add --out with a name that ends in .html")
    if complete and (is_page or not out):
        raise JettokError("--complete applies only to a figure: add --out with a name that ends in .pdf, .png or .svg")
    max_jets = max_jets or DEFAULT_MAX_JETS
    count = max_jets + 1 if is_page else 1  # the extra jet tells whether the limit was reached
    if is_predictions_file(path) and all(option is None for option in (model, beams, radius, min_pt)):
        refuse_input_options(read_options)
        rows = _select_jets(_read_stored_rows(path, read_options), jet, count, path)
    else:
        predictor = load_predictor(model, radius, min_pt, beams=beams, seed=read_options.seed)
        rows = _predict_jets(path, jet, count, predictor, read_options)
    if out and is_page:
        _save_page(rows, out, max_jets, jet, title=", ".join(filter(None, (path.name, read_options.cut))))
        return
    row = rows[0].to_list()
    print_jet(row)
    if out:
        save_figure(row, out, complete)

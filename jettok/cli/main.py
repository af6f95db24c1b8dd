"""The entry point: the list of commands, and the one-line report of errors."""

import io
import sys
import warnings
from typing import Annotated

import typer

from jettok import __version__
from jettok.cli.convert import convert_command
from jettok.cli.demo import demo_command
from jettok.cli.evaluate import evaluate_command
from jettok.cli.export import export_command
from jettok.cli.predict import predict_command
from jettok.cli.show import show_command
from jettok.cli.simulate import simulate_command
from jettok.cli.train import train_command
from jettok.errors import JettokError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("demo")(demo_command)
app.command("simulate")(simulate_command)
app.command("convert")(convert_command)
app.command("train")(train_command)
app.command("predict")(predict_command)
app.command("evaluate")(evaluate_command)
app.command("show")(show_command)
app.command("export")(export_command)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        print(f"jettok {__version__}")
        raise typer.Exit


@app.callback()
def parse_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Translate particle jets into their decay trees."""


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names that are not valid in its encoding
    try:
        app()
    except (JettokError, OSError) as error:
        reason = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) and error.filename else error
        sys.exit(f"error: {' '.join(str(reason).splitlines())}")

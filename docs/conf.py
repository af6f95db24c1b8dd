"""Sphinx settings for `make docs`. The command and API references are appended to their pages from the source."""

import re
from typing import Any

import typer

import jettok
from jettok.cli.main import app as command_line

project = "jettok"
copyright = "The jettok developers"
release = jettok.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme = "furo"
html_title = f"jettok {release}"
default_role = "literal"
smartquotes = False  # they would turn the two hyphens of an option into a dash
myst_heading_anchors = 3
autodoc_typehints = "none"
autodoc_member_order = "bysource"
autodoc_inherit_docstrings = False  # transformers' docstrings are Markdown
napoleon_use_ivar = True


def format_command_reference() -> str:
    sections = []
    for name, command in typer.main.get_command(command_line).commands.items():
        context = typer.Context(command, info_name=f"jettok {name}")
        usage = " ".join([context.info_name, *command.collect_usage_pieces(context)])
        rows = []
        for parameter in command.params:
            if record := parameter.get_help_record(context):
                syntax, description = (text.replace("|", r"\|") for text in record)
                rows.append(f"| `{syntax}` | {re.sub(r'([*<])', r'\\\1', description)} |")
        table = "\n".join(["| Parameter | Description |", "|---|---|", *rows])
        sections.append(f"## jettok {name}\n\n{command.help}\n\n```text\n{usage}\n```\n\n{table}")
    return "\n\n".join(sections)


def format_api_reference() -> str:
    sections = ["## Signatures"]
    for name in sorted(jettok.__all__, key=str.lower):
        is_class = isinstance(getattr(jettok, name), type)
        directive = f"autoclass:: jettok.{name}\n   :members:" if is_class else f"autofunction:: jettok.{name}"
        sections.append(f"```{{eval-rst}}\n.. {directive}\n```")
    return "\n\n".join(sections)


REFERENCE_FORMATTERS = {"api": format_api_reference, "commands": format_command_reference}


def append_reference(app: Any, page_name: str, source: list[str]) -> None:
    if page_name in REFERENCE_FORMATTERS:
        source[0] += f"\n{REFERENCE_FORMATTERS[page_name]()}\n"


def setup(app: Any) -> None:
    app.connect("source-read", append_reference)

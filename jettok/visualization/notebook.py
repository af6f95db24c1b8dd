"""Displays one jet or one tree as a figure in IPython, also if it is a plain awkward array from a Parquet file.

This is imported together with IPython, so its other imports are deferred.
"""

from contextlib import suppress
from types import ModuleType
from typing import Any

from jettok.errors import JettokError


def _make_mime_bundle(value: Any) -> dict[str, str]:
    """awkward's own display for anything that `draw` rejects."""
    if {"reco", "parent"} & set(value.fields):
        from jettok.visualization.figures import draw, render_figure
        from jettok.visualization.text import describe_jet, format_tree

        with suppress(JettokError):
            svg = render_figure(draw(value)).decode()
            text = "\n".join(describe_jet(value.to_list())) if "reco" in value.fields else format_tree(value)
            return {"text/plain": text or repr(value), "image/svg+xml": svg}
    return value._repr_mimebundle_()


def register_notebook_formatters(ipython: ModuleType) -> None:
    """An import hook for IPython. It does nothing unless a shell is running."""
    if shell := ipython.get_ipython():
        for type_name in ("Array", "Record"):
            shell.display_formatter.mimebundle_formatter.for_type_by_name(
                "awkward.highlevel", type_name, _make_mime_bundle
            )

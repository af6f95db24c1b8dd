"""The names of nodes: Pythia's ASCII names for text, and the PDG's typeset names for figures and pages."""

import re
from functools import cache

import numpy as np

from jettok.physics.classes import CHARGED_HADRON, NEUTRAL_HADRON, UNKNOWN
from jettok.physics.pdg import ELECTRON, FLAVOURS, MUON, PHOTON
from jettok.physics.resonances import RESONANCE_NAMES
from jettok.physics.species import load_builtin_species
from jettok.visualization.nodes import Node, get_detector_class, is_truth_node

CLASS_SYMBOLS = {
    CHARGED_HADRON: "h",
    NEUTRAL_HADRON: "h^{0}",
    PHOTON: r"\gamma",
    ELECTRON: "e",
    MUON: r"\mu",
    UNKNOWN: "x",
}

# Such as "Xi*_bcbar0" or "Lambda(1405)0".
PYTHIA_NAME = re.compile(
    r"(?P<symbol>[A-Za-z]+?)(?P<excitation>[*']?)(?:_(?P<subscript>\w+?))?(?P<mass>\(\d+\))?(?P<bar>bar)?(?P<charge>0|[+-]*)"
)


def get_flavour_name(flavour: int) -> str:
    """The name of a truth tree's root."""
    return f"{FLAVOURS.get(flavour, flavour)} jet"


def _find_pythia_name(pid: int) -> str | None:
    species = load_builtin_species()
    entry = species.index(np.array(pid))
    return species.name[entry] if entry >= 0 else None


def get_ascii_name(pid: int) -> str:
    """A pid of 0 is the tokenizer's placeholder for species outside its table."""
    return RESONANCE_NAMES.get(pid) or _find_pythia_name(pid) or (f"PDG {pid}" if pid else "unlisted")


def _convert_to_latex(parts: re.Match[str]) -> str:
    symbol = parts["symbol"] if len(parts["symbol"]) == 1 else f"\\{parts['symbol']}"
    if parts["bar"]:
        symbol = f"\\overline{{{symbol}}}"
    subscript = f"_{{{parts['subscript']}}}" if parts["subscript"] else ""
    superscript = parts["excitation"].replace("'", "\\prime ") + parts["charge"]
    return f"{symbol}{subscript}{parts['mass'] or ''}^{{{superscript}}}"


@cache
def get_mathtext_name(pid: int) -> str:
    """The name for matplotlib. Pythia has states that the PDG does not list, whose ASCII names are converted."""
    from particle import InvalidParticle, Particle, ParticleNotFound

    try:
        return f"${Particle.from_pdgid(pid).latex_name}$"
    except (InvalidParticle, ParticleNotFound):
        parts = PYTHIA_NAME.fullmatch(_find_pythia_name(pid) or "")
        return f"${_convert_to_latex(parts)}$" if parts else get_ascii_name(pid)


def get_node_name(node: Node) -> str:
    """The mathtext name of a truth node below the root, or of a reco leaf."""
    if is_truth_node(node):
        # The empty group keeps a superscript from rising above the bar, and into the next row.
        return re.sub(r"(\\overline\{.*?\})", r"\1{}", get_mathtext_name(node["pid"]))
    symbol = CLASS_SYMBOLS[get_detector_class(node)]
    if abs(node["charge"]) > 0:
        symbol = f"{symbol.removesuffix('^{0}')}^{{{'+' if node['charge'] > 0 else '-'}}}"
    return f"${symbol}$"


@cache
def convert_to_html(mathtext_name: str) -> str:
    """The markup for a name from this module. It escapes nothing, so it is not for other text."""
    from particle import latex_to_html_name

    latex = re.sub(r"\\overline\{(.*?)\}\{\}", r'<span class="bar">\1</span>', mathtext_name.strip("$"))
    return latex_to_html_name(latex.replace("-", "&minus;"))

"""Per-token properties for the feature kernels, defined for every id. Verbose tokens have `TokenType.NONE`."""

from enum import IntEnum
from functools import lru_cache

import numpy as np

from jettok.physics.classes import get_class_mass
from jettok.physics.pdg import PHOTON
from jettok.physics.resonances import RESONANCE_MASSES
from jettok.tokenization.class_field import from_class_keys
from jettok.tokenization.compact import CompactScheme
from jettok.tokenization.scheme import Scheme
from jettok.tokenization.syntax import EOS

TRACK_CLASS, PHOTON_CLASS, NEUTRAL_CLASS = range(3)
CLASS_COUNT = 3
QUANTUM_NUMBER_COUNT = 5  # charge, baryon number and three lepton numbers

NODE_OPENING_FIELDS = ("special", "jet_pt", "track", "neutral", "(")
STEP_ENDING_FIELDS = ("special", "jet_phi", "truth_pt", "decay", "resonance", "flight", "phi", "dz", "(", ")")


class TokenType(IntEnum):
    NONE = 0
    JET_PT = 1
    JET_ETA = 2
    ROOT_PT = 3
    OPEN = 4  # a merge, a decay or the root
    CLOSE = 5
    LEAF = 6  # its class or species
    LINK = 7
    D0 = 8
    DZ = 9
    Z = 10
    ETA = 11
    PHI = 12  # completes a leaf's momentum
    RESONANCE = 13


TYPE_BY_FIELD = {
    **dict.fromkeys(("(", "flavour", "decay", "displaced"), TokenType.OPEN),
    **dict.fromkeys(("track", "neutral", "leaf"), TokenType.LEAF),
    ")": TokenType.CLOSE,
    "resonance": TokenType.RESONANCE,
    "link": TokenType.LINK,
    "jet_pt": TokenType.JET_PT,
    "jet_eta": TokenType.JET_ETA,
    "truth_pt": TokenType.ROOT_PT,
    "d0": TokenType.D0,
    "dz": TokenType.DZ,
    "z": TokenType.Z,
    "eta": TokenType.ETA,
    "phi": TokenType.PHI,
}

TOKEN_DTYPE = np.dtype(
    [
        ("type", np.int32),
        ("index", np.int32),  # within its field
        ("particle_class", np.int32),
        ("charge", np.int32),
        ("quantum_numbers", np.int32, QUANTUM_NUMBER_COUNT),
        ("value", np.float64),  # the bin's centre
        ("mass", np.float64),  # GeV
        ("cos", np.float64),  # of a phi bin; cosh of an eta bin
        ("sin", np.float64),
        ("is_species", np.bool_),  # names a particle of a truth tree
        ("is_condition", np.bool_),  # joins the header's encoder position
        ("opens_node", np.bool_),  # starts a new encoder position
        ("ends_step", np.bool_),  # the decoder's layers run after it
    ],
    align=True,
)


@lru_cache(maxsize=8)
def get_token_table(scheme: Scheme) -> np.ndarray:
    """A `TOKEN_DTYPE` record for each id of the vocabulary."""
    table = np.zeros(len(scheme.tokens), TOKEN_DTYPE)
    if not isinstance(scheme, CompactScheme):
        table["opens_node"] = True
        table["ends_step"] = True
        return table

    tokens_by_field = {field.name: table[field.start : field.stop] for field in scheme.fields}
    for name, tokens in tokens_by_field.items():
        tokens["type"] = TYPE_BY_FIELD.get(name, TokenType.NONE)
        tokens["index"] = np.arange(len(tokens))
        tokens["opens_node"] = name in NODE_OPENING_FIELDS
        tokens["ends_step"] = name in STEP_ENDING_FIELDS
    table["opens_node"][EOS] = False
    table["is_condition"][list(scheme.condition_ids.values())] = True

    for bins in (*scheme.header, scheme.root_pt, scheme.d0, scheme.dz, scheme.z, scheme.eta, scheme.phi):
        tokens_by_field[bins.name]["value"] = np.nan_to_num(bins.values)
    for name, cos, sin in (("eta", np.cosh, np.sinh), ("phi", np.cos, np.sin)):
        tokens = tokens_by_field[name]
        tokens["cos"] = cos(tokens["value"])
        tokens["sin"] = sin(tokens["value"])

    for class_field in (scheme.track, scheme.neutral):
        pid, charge = from_class_keys(class_field.values)
        tokens = tokens_by_field[class_field.name]
        tokens["mass"] = get_class_mass(pid)
        tokens["charge"] = np.nan_to_num(charge)
        is_track = class_field is scheme.track
        tokens["particle_class"] = TRACK_CLASS if is_track else np.where(pid == PHOTON, PHOTON_CLASS, NEUTRAL_CLASS)
    for species_field in (scheme.leaf, scheme.prompt, scheme.displaced):
        tokens = tokens_by_field[species_field.name]
        tokens["mass"] = species_field.mass
        tokens["charge"] = species_field.charge
        tokens["quantum_numbers"] = (
            scheme.species.quantum_numbers[species_field.entry] * (species_field.entry >= 0)[:, None]
        )
        tokens["is_species"] = True
    if scheme.resonance:
        tokens_by_field["resonance"]["mass"] = [RESONANCE_MASSES[abs(pid)] for pid in scheme.resonance.values]
    return table

"""Tokens for a constituent's detector class and charge, either of which may be unknown.

A *class key* packs the unsigned class and the charge into one integer, which is the value of a `CategoricalField`.
"""

import numpy as np

from jettok.errors import JettokError
from jettok.physics.classes import CHARGED_HADRON, NEUTRAL_HADRON, UNKNOWN, to_detector_class
from jettok.physics.pdg import ELECTRON, MUON, PHOTON
from jettok.tokenization.fields import CategoricalField

MAX_CHARGE = 2
UNKNOWN_CHARGE = 3
KEYS_PER_CLASS = 8
CHARGE_SYMBOLS = {-2: "--", -1: "-", 1: "+", 2: "++"}


def _pack_key(unsigned_class: np.ndarray | int, charge: np.ndarray | int) -> np.ndarray:
    return np.asarray(unsigned_class) * KEYS_PER_CLASS + charge + MAX_CHARGE


def to_unsigned_class(pid: np.ndarray, charge: np.ndarray) -> np.ndarray:
    """Each constituent's detector class without its sign, even if `pid` is a truth species."""
    is_charged_class = (pid != PHOTON) & (pid != NEUTRAL_HADRON)
    detector_class = to_detector_class(pid, np.where(np.isnan(charge), is_charged_class, charge))
    return np.where(pid == UNKNOWN, UNKNOWN, np.abs(detector_class))


def to_signed_class(unsigned_class: np.ndarray, charge: np.ndarray) -> np.ndarray:
    has_no_sign = (unsigned_class == UNKNOWN) | np.isnan(charge)
    return np.where(has_no_sign, unsigned_class, to_detector_class(unsigned_class, np.nan_to_num(charge)))


def to_class_keys(pid: np.ndarray, charge: np.ndarray) -> np.ndarray:
    if (np.abs(charge) > MAX_CHARGE).any():
        raise JettokError(f"a constituent has |charge| = {np.nanmax(np.abs(charge)):g}; the maximum is {MAX_CHARGE}")
    unsigned_class = to_unsigned_class(pid, charge)
    default_charge = np.where((unsigned_class == PHOTON) | (unsigned_class == NEUTRAL_HADRON), 0, UNKNOWN_CHARGE)
    return _pack_key(unsigned_class, np.where(np.isnan(charge), default_charge, charge).astype(np.int64))


def from_class_keys(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The `pid` and `charge` of each key. An unknown charge is NaN."""
    charge = keys % KEYS_PER_CLASS - MAX_CHARGE
    charge = np.where(charge == UNKNOWN_CHARGE, np.nan, charge)
    return to_signed_class(keys // KEYS_PER_CLASS, charge), charge


def create_track_field() -> CategoricalField:
    class_names = {ELECTRON: "e", MUON: "mu", CHARGED_HADRON: "h"}
    known_charge_tokens = {
        int(_pack_key(unsigned_class, charge)): f"[{name}{symbol}]"
        for unsigned_class, name in (class_names | {UNKNOWN: "?"}).items()
        for charge, symbol in CHARGE_SYMBOLS.items()
    }
    unknown_charge_tokens = {
        int(_pack_key(unsigned_class, UNKNOWN_CHARGE)): f"[{name}?]" for unsigned_class, name in class_names.items()
    }
    return CategoricalField("track", known_charge_tokens | unknown_charge_tokens)


def create_neutral_field() -> CategoricalField:
    tokens = {
        (PHOTON, 0): "[gamma]",
        (NEUTRAL_HADRON, 0): "[h0]",
        (UNKNOWN, 0): "[?0]",
        (UNKNOWN, UNKNOWN_CHARGE): "[?]",
    }
    return CategoricalField("neutral", {int(_pack_key(*key)): token for key, token in tokens.items()})

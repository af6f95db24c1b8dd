"""Properties of PDG ids, including ids that the species table does not list.

Every public function takes an integer array of shape (n,) and returns one value for each id.
"""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np

ELECTRON = 11
MUON = 13
TAU = 15
NEUTRINOS = (12, 14, 16)
GLUON = 21
PHOTON = 22
PI_ZERO = 111
K_LONG = 130
PION = 211
K_SHORT = 310
K_ZERO = 311
KAON = 321
NEUTRON = 2112
PROTON = 2212
LAMBDA = 3122
NUCLEI = 1_000_000_000  # the first id of the form 10LZZZAAAI

FLAVOURS = {5: "b", 4: "c", TAU: "tau", GLUON: "g", 1: "uds", 0: "unknown"}

# Dark matter, its mediators, and the bound states of the Hidden Valley have no electric charge. The `particle` library
# reads their digits as Standard Model content, which would turn a stable dark pion (4900211) into a track.
_DARK_MATTER_IDS = range(51, 56)
_HIDDEN_VALLEY_HADRON_IDS = range(4_900_100, 5_000_000)

_MAX_TABULATED_ID = 6000  # above all ground-state hadrons
_NOT_COMPUTED = np.iinfo(np.int16).min


class _LookupTable:
    """Applies a function of one PDG id to arrays, and calls it once for each distinct id."""

    def __init__(self, compute_value: Callable[[int], int]) -> None:
        self.compute_value = lru_cache(maxsize=2**14)(compute_value)
        # The first and last entries are never filled: all ids outside the table are clipped to them.
        self.table = np.full(2 * _MAX_TABULATED_ID + 1, _NOT_COMPUTED, np.int16)

    def look_up(self, pid: np.ndarray) -> np.ndarray:
        values = self.table.take(pid + _MAX_TABULATED_ID, mode="clip")
        is_missing = values == _NOT_COMPUTED
        if is_missing.any():
            missing_ids = pid[is_missing]
            unique_ids = np.unique(missing_ids)
            unique_values = np.array([self.compute_value(unique_id) for unique_id in unique_ids.tolist()], np.int16)
            values[is_missing] = unique_values[np.searchsorted(unique_ids, missing_ids)]
            is_tabulated = (unique_ids > -_MAX_TABULATED_ID) & (unique_ids < _MAX_TABULATED_ID)
            self.table[unique_ids[is_tabulated] + _MAX_TABULATED_ID] = unique_values[is_tabulated]
        return values


def _get_quark_digits[Ids: (int, np.ndarray)](abs_pid: Ids) -> tuple[Ids, Ids, Ids]:
    """Return the digits n_q1, n_q2 and n_q3. n_q1 is 0 for a meson, and n_q3 for a diquark."""
    return abs_pid // 1000 % 10, abs_pid // 100 % 10, abs_pid // 10 % 10


def _compute_charge(pid: int) -> int:
    from particle.pdgid import three_charge  # deferred: the import takes 0.1 s

    if abs(pid) in _DARK_MATTER_IDS or abs(pid) in _HIDDEN_VALLEY_HADRON_IDS:
        return 0
    return math.trunc((three_charge(pid) or 0) / 3)


def _is_hadron_id(pid: int) -> bool:
    abs_pid = abs(pid)
    _, second_quark, third_quark = _get_quark_digits(abs_pid)
    is_standard_model = abs_pid < 1_000_000 or 9_000_000 <= abs_pid < 9_900_000
    return (is_standard_model and 0 < second_quark < 7 and 0 < third_quark < 7) or abs_pid >= NUCLEI


def _is_coloured_id(pid: int) -> bool:
    abs_pid = abs(pid)
    first_quark, second_quark, third_quark = _get_quark_digits(abs_pid)
    is_diquark = abs_pid < 10_000 and first_quark >= second_quark > 0 and third_quark == 0
    return 1 <= abs_pid <= 8 or abs_pid == GLUON or is_diquark


def _is_invisible_id(pid: int) -> bool:
    return pid != PHOTON and not _is_hadron_id(pid) and not _is_coloured_id(pid) and _compute_charge(pid) == 0


_CHARGE_TABLE = _LookupTable(_compute_charge)
_HADRON_TABLE = _LookupTable(_is_hadron_id)
_COLOURED_TABLE = _LookupTable(_is_coloured_id)
_INVISIBLE_TABLE = _LookupTable(_is_invisible_id)


def get_charge(pid: np.ndarray) -> np.ndarray:
    """Return the electric charge in units of e, truncated towards zero; 0 for an invalid id."""
    return _CHARGE_TABLE.look_up(pid).astype(np.int64)


def is_hadron(pid: np.ndarray) -> np.ndarray:
    """True for Standard Model mesons, baryons and nuclei; false for diquarks, colour octets and R-hadrons."""
    return _HADRON_TABLE.look_up(pid).astype(bool)


def is_coloured(pid: np.ndarray) -> np.ndarray:
    """True for quarks, gluons and diquarks, which are final particles only before hadronisation."""
    return _COLOURED_TABLE.look_up(pid).astype(bool)


def is_invisible(pid: np.ndarray) -> np.ndarray:
    """True for neutrinos and for neutral particles beyond the Standard Model."""
    return _INVISIBLE_TABLE.look_up(pid).astype(bool)


def is_parton(pid: np.ndarray) -> np.ndarray:
    """True for gluons and for the quarks that initiate a jet: d, u, s, c and b."""
    abs_pid = np.abs(pid)
    return ((abs_pid >= 1) & (abs_pid <= 5)) | (pid == GLUON)


def get_heaviest_quark(pid: np.ndarray) -> np.ndarray:
    """Return the id of a hadron's heaviest quark, such as 5 for a b hadron; 0 for nuclei and non-hadrons."""
    abs_pid = np.abs(pid)
    return np.where(is_hadron(pid) & (abs_pid < NUCLEI), np.maximum.reduce(_get_quark_digits(abs_pid)), 0)


def count_net_quarks(pid: np.ndarray, quark: int) -> np.ndarray:
    """Return quarks minus antiquarks with the PDG id `quark`; 0 for K_S, K_L, nuclei and non-hadrons."""
    abs_pid = np.abs(pid)
    first, second, third = _get_quark_digits(abs_pid)
    in_first, in_second, in_third = ((digit == quark).astype(np.int64) for digit in (first, second, third))
    # In a meson with a positive id, the heavier quark is an antiquark if it is down-type.
    in_meson = np.where(second % 2 == 1, in_third - in_second, in_second - in_third)
    has_flavour = is_hadron(pid) & (abs_pid < NUCLEI) & (abs_pid != K_SHORT) & (abs_pid != K_LONG)
    return np.sign(pid) * has_flavour * np.where(first == 0, in_meson, in_first + in_second + in_third)


def get_baryon_number(pid: np.ndarray) -> np.ndarray:
    """Return ±1 for a baryon, ±A for a nucleus, and 0 otherwise."""
    abs_pid = np.abs(pid)
    first_quark, _, _ = _get_quark_digits(abs_pid)
    mass_number = abs_pid // 10 % 1000
    return np.sign(pid) * np.where(abs_pid >= NUCLEI, mass_number, is_hadron(pid) & (first_quark > 0))


def get_quantum_numbers(pid: np.ndarray) -> np.ndarray:
    """Return the charge, the baryon number and the e, mu and tau lepton numbers; shape (n, 5)."""
    lepton_numbers = [np.sign(pid) * np.isin(np.abs(pid), (lepton, lepton + 1)) for lepton in (ELECTRON, MUON, TAU)]
    return np.stack([get_charge(pid), get_baryon_number(pid), *lepton_numbers], axis=-1)

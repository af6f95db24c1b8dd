"""The heavy particles that a truth tree can have as inner nodes between its root and its primaries."""

import numpy as np

TOP = 6
Z_BOSON = 23
W_BOSON = 24
HIGGS = 25

RESONANCE_NAMES = {TOP: "t", -TOP: "tbar", Z_BOSON: "Z0", W_BOSON: "W+", -W_BOSON: "W-", HIGGS: "H0"}
RESONANCE_MASSES = {TOP: 173.0, Z_BOSON: 91.2, W_BOSON: 80.4, HIGGS: 125.0}  # GeV, nominal
MAX_NESTED_COUNTS = {TOP: 1, HIGGS: 2}  # of the resonances among one's children


def is_resonance(pid: np.ndarray) -> np.ndarray:
    abs_pid = np.abs(pid)
    return (abs_pid == TOP) | ((abs_pid >= Z_BOSON) & (abs_pid <= HIGGS))


def is_allowed_nesting(outer_pid: np.ndarray, inner_pid: np.ndarray) -> np.ndarray:
    """True for a top and the W of its sign, and for a Higgs and a W or Z."""
    is_top_decay = (np.abs(outer_pid) == TOP) & (inner_pid == np.sign(outer_pid) * W_BOSON)
    return is_top_decay | ((outer_pid == HIGGS) & np.isin(np.abs(inner_pid), (W_BOSON, Z_BOSON)))

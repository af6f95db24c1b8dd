"""The five particle classes that a detector distinguishes, encoded as PDG ids as in CMS particle flow."""

import numpy as np

from jettok.physics.pdg import ELECTRON, K_LONG, MUON, PHOTON, PION

UNKNOWN = 0
CHARGED_HADRON = PION
NEUTRAL_HADRON = K_LONG
CLASS_NAMES = {
    ELECTRON: "electron",
    MUON: "muon",
    PHOTON: "photon",
    CHARGED_HADRON: "charged hadron",
    NEUTRAL_HADRON: "neutral hadron",
    UNKNOWN: "unknown",
}

# GeV
ELECTRON_MASS = 0.000511
MUON_MASS = 0.10566
PION_MASS = 0.13957


def to_detector_class(pid: np.ndarray, charge: np.ndarray) -> np.ndarray:
    """Map species to detector classes, so that no true species, such as a kaon, reaches the model's input.

    Args:
        pid: PDG ids, shape (n,).
        charge: In units of e, shape (n,). It determines the sign of the class.

    Returns:
        int32 values among ±11, ±13, 22, ±211 and 130; shape (n,).
    """
    abs_pid = np.abs(pid)
    charge_sign = np.sign(charge).astype(np.int32)
    is_lepton = (abs_pid == ELECTRON) | (abs_pid == MUON)
    charged_class = np.where(is_lepton, -abs_pid, CHARGED_HADRON) * charge_sign
    neutral_class = np.where(abs_pid == PHOTON, PHOTON, NEUTRAL_HADRON)
    return np.where(charge_sign != 0, charged_class, neutral_class).astype(np.int32)


def get_class_mass(pid: np.ndarray) -> np.ndarray:
    """Return the mass hypothesis of each class in GeV; 0 for neutral ones. A file's masses would leak the species."""
    abs_pid = np.abs(pid)
    return (
        ELECTRON_MASS * (abs_pid == ELECTRON) + MUON_MASS * (abs_pid == MUON) + PION_MASS * (abs_pid == CHARGED_HADRON)
    )

"""The inputs of the trained peers: the quantities that jettok's source tokens encode, unbinned."""

import numpy as np

from jettok.jagged import Jagged
from jettok.physics.classes import CLASS_NAMES, get_class_mass

FEATURE_COUNT = 19


def compute_features(constituents: Jagged, jet_pt: np.ndarray, jet_eta: np.ndarray) -> dict[str, np.ndarray]:
    """Return `FEATURE_COUNT` features of each constituent, in the style of JetClass's, shifted and scaled to order 1.

    Args:
        constituents: With the columns of `scripts.pretraining.pool.CONSTITUENT_DTYPE`.
        jet_pt: Shape (jets,), in GeV.
        jet_eta: Shape (jets,).
    """
    pt, eta, phi = (constituents[name].astype(np.float32) for name in ("pt", "eta", "phi"))
    charge, d0, dz = (np.nan_to_num(constituents[name].astype(np.float32)) for name in ("charge", "d0", "dz"))
    jet_pt = jet_pt[constituents.row]
    jet_eta = jet_eta[constituents.row]
    return {
        "log_pt": np.log(pt / 3),
        "log_energy": np.log(constituents["energy"] / 5),
        "log_pt_fraction": np.log(pt / jet_pt) + 2.5,
        "log_jet_pt": np.log(jet_pt / 50),
        "abs_jet_eta": np.abs(jet_eta) - 1,
        "eta": 5 * eta * np.sign(jet_eta),
        "phi": 5 * phi,
        "log_delta_r": np.log(np.hypot(eta, phi) + 0.005) + 2.3,
        "charge": charge,
        **{f"is_{name}": constituents["class"] == code for code, name in CLASS_NAMES.items()},
        "d0": np.arcsinh(d0) / 2,
        "dz": np.arcsinh(dz) / 2,
        "log_displacement": np.log1p(np.hypot(d0, dz)),
        "has_d0": np.isfinite(constituents["d0"]),
    }


def compute_p4(constituents: Jagged, jet_eta: np.ndarray) -> np.ndarray:
    """Return (px, py, pz, energy) in GeV, of shape (constituents, 4), with each jet rotated to phi = 0.

    The energy is recomputed, since the stored one does not match half-precision angles well enough for pair masses.
    """
    pt, eta, phi = (constituents[name].astype(np.float32) for name in ("pt", "eta", "phi"))
    eta = eta + jet_eta[constituents.row]
    energy = np.hypot(pt * np.cosh(eta), get_class_mass(constituents["class"]))
    return np.column_stack([pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta), energy])


def build_peer_inputs(
    constituents: Jagged, jet_pt: np.ndarray, jet_eta: np.ndarray, jet_features: np.ndarray | None = None
) -> Jagged:
    """Return the columns `features` and `p4`. Each constituent also gets its jet's row of `jet_features`."""
    columns = list(compute_features(constituents, jet_pt, jet_eta).values())
    if jet_features is not None:
        columns.append(jet_features[constituents.row])
    features = np.column_stack(columns).astype(np.float32)
    p4 = compute_p4(constituents, jet_eta).astype(np.float32)
    return Jagged(constituents.offsets, {"features": features, "p4": p4})

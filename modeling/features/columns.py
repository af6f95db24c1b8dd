"""The feature columns. Their order is that of the input weights in every checkpoint, so it must not change.

The kernels fill these records by name, and the model reads them as float32 matrices. Values are scaled to order one.
"""

import numpy as np

from jettok.modeling.features.token_table import CLASS_COUNT, QUANTUM_NUMBER_COUNT

MASS_KNOTS = (-1.5, -0.75, -0.35, -0.15, 0.0, 0.15, 0.4, 1.0)  # log of a mass over the decay's nominal mass


def define_columns(*columns: str | tuple[str, int], dtype: type = np.float32) -> np.dtype:
    """A record without padding, from column names or (name, width) pairs."""
    return np.dtype(
        [(column, dtype) if isinstance(column, str) else (column[0], dtype, column[1]) for column in columns]
    )


def count_columns(record: np.dtype) -> int:
    return record.itemsize // record[0].base.itemsize


def to_matrix(records: np.ndarray) -> np.ndarray:
    """A view of shape (records, columns)."""
    return records.view(records.dtype[0].base).reshape(len(records), count_columns(records.dtype))


# A reco node.
NODE_FEATURES = define_columns(
    # The subjet below it.
    *("log_pt", "log_pt_fraction", "pt_fraction", "eta", "phi", "log_axis_distance", "log_mass", "detector_eta"),
    ("class_pt_fraction", CLASS_COUNT),
    ("class_count", CLASS_COUNT),
    *("charge", "displaced_count", "significance_sum", "displaced_mass", "displaced_pt_fraction", "mass", "log_jet_pt"),
    # The splitting into it and its sibling.
    *("log_splitting_angle", "log_kt", "pt_balance", "log_parent_mass", "depth", "has_sibling"),
    # A constituent's neighbours.
    *("pi0_score", "pi0_partner_pt", "k_short_score", "rho_score"),
    ("nearest_distance", CLASS_COUNT),
    *("pt_rank", "nearby_pt", "log_abs_eta", "log_abs_phi"),
    # A track's impact parameters, in standard deviations.
    *("d0", "dz", "significance", "impact_angle"),
)

# The state of a truth sequence after a step. "Open" is the innermost decay that has not been closed.
STEP_FEATURES = define_columns(
    *("depth", "is_root", "product_count", "has_no_product", "has_one_product", "missing_pt_fraction", "missing_pt"),
    *("log_pt_fraction", "log_last_pt_fraction", "eta", "phi", "log_last_pt"),
    ("imbalance", 3),  # in charge, baryon number and the lepton numbers together
    *("may_close", "mass_ratio", "log_nominal_mass", "primary_mass_ratio"),
    ("unused_pt_fraction", CLASS_COUNT),
    ("unused_count", CLASS_COUNT),
    *("all_used", "log_hardest_unused_pt", "best_mass_score", "compatible_count", "unseen_count", "last_is_unseen"),
    ("remaining_quantum_numbers", QUANTUM_NUMBER_COUNT),
)

# The momenta decoded so far, where a leaf's bin comes next.
LEAF_FEATURES = define_columns(
    *("missing_pt_fraction", "log_missing_pt_fraction"),
    *("primary_eta", "primary_phi", "log_primary_pt_fraction", "primary_mass_ratio"),
    *("log_sibling_pt_fraction", "log_last_pt_fraction", "has_sibling", "sibling_eta", "sibling_phi", "mass_ratio"),
    *("log_opening_angle", "exceeds_mass", "lower_solution", "upper_solution"),
)

# How one constituent would suit the open decay as its next product.
PAIR_FEATURES = define_columns(
    *("is_used", "is_used_track", "is_last_link", "is_hardest", "is_hardest_of_class", "log_pt_ratio"),
    *("charge_match", "excess_over_last_pt"),
    ("decay_mass", len(MASS_KNOTS)),
    "log_decay_distance",
    ("primary_mass", len(MASS_KNOTS)),
    "log_primary_distance",
)

# A measured constituent. It is no input of the model; the target features are computed from it.
CONSTITUENT = define_columns(
    ("p4", 4),
    *("pt", "eta", "phi", "particle_class", "charge"),
    ("bins", 3),  # its indices in z, eta and phi
    "node",  # its encoder position within the jet; 0, the header's, if the jet has no such constituent
    dtype=np.float64,
)

"""Jets with random extra features."""

import awkward as ak
import numpy as np

CONSTITUENT_FEATURES = ["time_of_flight", "quality"]
JET_FEATURES = ["area", "vertex_count"]
FEATURE_NAMES = ["time_of_flight", "area", "quality", "vertex_count"]


def add_features(jets):
    """A continuous and a discrete feature of each level. Neutral constituents have no time of flight."""
    rng = np.random.default_rng(0)
    node_counts = ak.num(jets.reco)
    charge = ak.to_numpy(ak.flatten(jets.reco.charge))
    node_columns = {
        "time_of_flight": np.where(charge == 0, np.nan, rng.normal(size=len(charge))),
        "quality": rng.integers(0, 4, len(charge)),
    }
    for name, values in node_columns.items():
        jets = ak.with_field(jets, ak.unflatten(values.astype(np.float32), node_counts), ("reco", name))
    jets = ak.with_field(jets, rng.uniform(0.3, 0.6, len(jets)), "area")
    return ak.with_field(jets, rng.integers(1, 9, len(jets)), "vertex_count")

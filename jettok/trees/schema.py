"""The fields and data types of reco and truth nodes."""

from collections.abc import Iterable

import awkward as ak
import numpy as np

from jettok.events import IMPACT_FIELDS
from jettok.physics.kinematics import P4

NODE_DTYPES: dict[str, type] = {
    "parent": np.int32,
    "pid": np.int32,
    "charge": np.float32,
    **dict.fromkeys(P4, np.float32),
}
RECO_DTYPES = NODE_DTYPES | dict.fromkeys(IMPACT_FIELDS, np.float32)
TRUTH_DTYPES = NODE_DTYPES | {"flight": np.float32, "constituent": np.int32}
NO_CANDIDATE = -1


def get_extra_dtypes(field_names: Iterable[str]) -> dict[str, type]:
    """The dtypes of those reco fields that are not in `RECO_DTYPES`: `candidate`, and the user's features."""
    return {name: np.int32 if name == "candidate" else np.float32 for name in field_names if name not in RECO_DTYPES}


def get_reco_dtypes(jets: ak.Array) -> dict[str, type]:
    """The dtypes of all fields that the reco nodes of `jets` have. Use them wherever the nodes are written back."""
    return RECO_DTYPES | get_extra_dtypes(jets["reco"].fields)


def use_float64_momenta(dtypes: dict[str, type]) -> dict[str, type]:
    """`dtypes` with float64 momenta. Shards store float32, whose rounding exceeds the mass of an energetic pi0."""
    return dtypes | dict.fromkeys(P4, np.float64)

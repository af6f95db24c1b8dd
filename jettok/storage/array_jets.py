"""`jets_from_arrays`: constituents in memory to jet records."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import awkward as ak
import numpy as np

from jettok.arguments import require_type
from jettok.jets.builder import build_jets
from jettok.jets.definition import JetDefinition
from jettok.readers.base import ReadOptions
from jettok.readers.memory import read_constituent_arrays
from jettok.storage.shard_builder import finalize_jets


def jets_from_arrays(
    constituents: Any,
    algorithm: str | float = "ca",
    *,
    columns: Any = None,
    units: str | None = None,
    convention: str | None = None,
    label: Any = None,
    weight: Any = None,
    features: Mapping[str, Any] | Sequence[str] | None = None,
    candidate: Any = None,
) -> ak.Array:
    """Build a jet record from each list of constituents, in order. The cut flow is printed only if any are dropped.

    Args:
        constituents: Awkward, `vector` or coffea records of shape (jets, constituents), a dict of such arrays, or a
            padded or masked numpy array of shape (jets, constituents, columns). Each may have a leading axis of events.
            It needs px, py, pz or pt, eta, phi. It may have energy or mass, pid, charge, puppi_weight, d0, d0_err, dz
            and dz_err.
        algorithm: The reco tree's clustering: "kt", "ca", "antikt" or an exponent.
        columns: What the columns of a padded array hold, such as "pt,eta,phi,mass".
        units: "MeV" or "TeV", if not GeV.
        convention: "jettok" (mm; d0 = x sin(phi) - y cos(phi)) or "cms" (cm with the sign of dxy; pdgId 1 and 2). The
            default is "cms" for NanoAOD's PFCands records and otherwise "jettok". Ambiguous records are refused.
        label: An integer for each jet or event.
        weight: A weight for each jet or event.
        features: Extra model inputs by name, each with a number for each constituent, jet or event; or the names of
            fields of `constituents`.
        candidate: The value of `reco.candidate` for each constituent, such as its index among the event's candidates.
            By default it is the index in its jet's list, padding included.

    Returns:
        Jet records of shape (jets,), or (events, jets) with `entry` and `jet` as those two indices.
    """
    require_type("algorithm", algorithm, str, Real)
    options = ReadOptions(columns=columns, units=units, convention=convention)
    events, event_axis = read_constituent_arrays(constituents, options, label, weight, features, candidate)
    jets, cut_flow = build_jets(events, JetDefinition(algorithm=algorithm))
    if event_axis is not None:
        jets = event_axis.unflatten(ak.with_field(jets, event_axis.jets.position.astype(np.int32), "jet"))
    return finalize_jets(jets, cut_flow, quiet=not any("dropped" in key for key in cut_flow))

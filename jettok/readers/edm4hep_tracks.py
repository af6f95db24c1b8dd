"""Impact parameters of EDM4hep candidates, from the track states of the tracks that they refer to."""

import awkward as ak
import numpy as np

from jettok.events import IMPACT_FIELDS
from jettok.jagged import Columns, Jagged, concatenate_ranges
from jettok.readers.impact import compute_line_impact
from jettok.readers.podio import find_relation, read_first_references, to_flat_index
from jettok.readers.root import Branches

DELPHES_TRACKS = "EFlowTrack"
STATE_BRANCHES = {"d0": "D0", "dz": "Z0", "location": "location", **{axis: f"referencePoint.{axis}" for axis in "xyz"}}
# Values of TrackState.location. The other states are at hits, and Delphes leaves its only state at AT_OTHER.
AT_OTHER = 0
AT_INTERACTION_POINT = 1
# Indices in the lower triangle of the covariance matrix of (d0, phi, omega, z0, tan lambda).
D0_VARIANCE = 0
D0_PHI_COVARIANCE = 1
Z0_VARIANCE = 9


def find_track_collections(branches: Branches, collection_ids: dict[str, int]) -> dict[str, str]:
    """Map each usable collection of tracks to the branch prefix of its states."""
    prefix_by_collection = {
        name: prefix
        for name in branches.find_prefixes(".trackStates_begin")
        for prefix in (f"_{name}_trackStates", f"{name}_1")
        if f"{prefix}.D0" in branches and _find_covariance(branches, prefix)
    }
    if collection_ids:
        return {name: prefix for name, prefix in prefix_by_collection.items() if name in collection_ids}
    # Without ids, a reference can be resolved only if one collection is possible.
    if DELPHES_TRACKS in prefix_by_collection:
        return {DELPHES_TRACKS: prefix_by_collection[DELPHES_TRACKS]}
    return prefix_by_collection if len(prefix_by_collection) == 1 else {}


def _find_covariance(branches: Branches, prefix: str) -> str | None:
    """Return the covariance's branch name, which includes its size and varies between EDM4hep versions."""
    return next((name for name in branches.by_name if name.startswith(f"{prefix}.covMatrix")), None)


def read_impact_parameters(
    branches: Branches,
    collection: str,
    candidates: Jagged,
    vertex: np.ndarray,
    track_collections: dict[str, str],
    collection_ids: dict[str, int],
) -> Columns:
    """Return `IMPACT_FIELDS` in mm and in jettok's sign. They are NaN for a candidate without a track.

    Args:
        branches: The batch.
        collection: The name of the candidates' collection.
        candidates: With `eta` and `phi`.
        vertex: The primary vertices, shape (events, 3).
        track_collections: From `find_track_collections`.
        collection_ids: From `podio.read_collection_ids`.
    """
    impact = {name: np.full(candidates.size, np.nan) for name in IMPACT_FIELDS}
    relation = find_relation(branches, f"_{collection}_tracks", f"{collection}#1")
    if relation is None:
        return impact
    references = read_first_references(branches, f"{collection}.tracks", relation)
    for name, state_prefix in track_collections.items():
        tracks = branches.read_jagged(f"{name}.trackStates", {"begin": "_begin", "end": "_end"})
        track_index = to_flat_index(references, candidates.row, tracks, collection_ids.get(name))
        if not (track_index >= 0).any():
            continue
        states = branches.read_jagged(f"{state_prefix}.", STATE_BRANCHES)
        state_index = np.append(_select_states(tracks, states), -1)[track_index]
        index = np.flatnonzero(state_index >= 0)
        state_index = state_index[index]
        covariance = ak.to_numpy(ak.flatten(branches[str(_find_covariance(branches, state_prefix))]))[state_index]

        displacement = vertex[candidates.row[index]]
        if "x" in states.columns:
            displacement = displacement - states.stack("xyz", state_index)
        d0_offset, dz_offset = compute_line_impact(displacement, candidates["eta"][index], candidates["phi"][index])
        # EDM4hep's D0 is -x sin(phi) + y cos(phi). Tracks that Delphes did not fit have no correlations, and its sign.
        sign = np.where(covariance[:, D0_PHI_COVARIANCE] != 0, -1, 1)
        d0_err, dz_err = np.sqrt(np.maximum(covariance[:, [D0_VARIANCE, Z0_VARIANCE]], 0)).T
        # Delphes's ImpactParameterSmearing leaves a random number as the error of D0, and none for Z0.
        has_random_error = (d0_err > 0) & (dz_err == 0)
        impact["d0"][index] = np.where(has_random_error, np.nan, sign * states["d0"][state_index] - d0_offset)
        impact["dz"][index] = states["dz"][state_index] - dz_offset
        impact["d0_err"][index] = d0_err
        impact["dz_err"][index] = dz_err
    return impact


def _select_states(tracks: Jagged, states: Jagged) -> np.ndarray:
    """Return the flat index of each track's state at the interaction point, or -1."""
    counts = tracks["end"].astype(np.int64) - tracks["begin"]
    state_index = concatenate_ranges(tracks["begin"] + states.offsets[tracks.row], counts)
    states_by_track = Jagged.from_counts(counts, {})
    location = states.columns.get("location", np.full(states.size, AT_OTHER))[state_index]
    selected = states_by_track.find_first(location == AT_INTERACTION_POINT)
    selected = np.where(selected >= 0, selected, states_by_track.find_first(location == AT_OTHER))
    return np.append(state_index, -1)[selected]

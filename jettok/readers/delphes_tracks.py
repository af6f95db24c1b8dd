"""Impact parameters of Delphes tracks. What the branches mean depends on the modules of the card:

| module | D0, DZ | ErrorD0, ErrorDZ |
|---|---|---|
| none (the stock CMS and ATLAS cards) | true | 0 |
| `TrackSmearing` | smeared | the resolution |
| `TrackCovariance` | smeared, D0 with the opposite sign | the resolution |
| `ImpactParameterSmearing` | D0 smeared, DZ true | a random number with the width of the resolution, and 0 |

They are relative to the origin, or to the beam spot if the card has `BeamSpotFilter`. A file does not store its card,
so these cases are recognized from the values.
"""

import awkward as ak
import numpy as np

from jettok.cut_flow import CutFlow
from jettok.events import IMPACT_FIELDS
from jettok.jagged import Columns, Jagged
from jettok.readers.impact import compute_line_impact
from jettok.readers.root import Branches

TRACK_BRANCHES = {
    "d0": "D0",
    "d0_err": "ErrorD0",
    "dz": "DZ",
    "dz_err": "ErrorDZ",
    "d0_phi_covariance": "ErrorD0Phi",  # only TrackCovariance fills it
    "legacy_d0_err": "SDxy",  # ImpactParameterSmearing's random number in Delphes 3.3
}
# Fallbacks for D0 and DZ: the point of closest approach, then the production vertex, which is all that Bz = 0 leaves.
POSITION_BRANCHES = ({"x": "Xd", "y": "Yd", "z": "Zd"}, {"x": "X", "y": "Y", "z": "Z"})
MIN_SIGN_SAMPLE = 20  # this many random numbers are all positive with probability 1e-6
MIN_RESOLUTION = 0.01  # mm; the width of the prompt peak for unsmeared tracks
MIN_VERTEX_SPREAD = 0.2  # mm; decays and resolution alone keep the median dz of an event's tracks below it


def read_impact_parameters(branches: Branches, name: str, collection: Jagged, cut_flow: CutFlow) -> Columns:
    """Return the `IMPACT_FIELDS` of one collection in jettok's sign. A missing value is NaN and a missing error is 0.

    Args:
        branches: The batch.
        name: The name of the collection.
        collection: Its `eta`, `phi` and `charge`, and the columns of `TRACK_BRANCHES` that it has.
        cut_flow: Receives the number of tracks whose error is unusable.
    """
    zeros = np.zeros(collection.size, np.float32)
    columns = {column: collection.columns.get(column, zeros) for column in TRACK_BRANCHES}
    impact = {column: columns[column] for column in IMPACT_FIELDS}
    track_count = np.count_nonzero(collection["charge"])
    if not track_count:
        return impact
    impact["d0"] = np.where(columns["d0_phi_covariance"] != 0, -impact["d0"], impact["d0"])
    if columns["legacy_d0_err"].any() or _has_random_errors(impact):
        cut_flow.add("tracks", "have no d0: ImpactParameterSmearing stores no uncertainty", track_count)
        return impact | {"d0": zeros + np.nan, "d0_err": zeros}
    if not (impact["d0_err"].any() or impact["dz_err"].any() or (impact["d0"].any() and impact["dz"].any())):
        return impact | _compute_from_positions(branches, name, collection)
    # An error without its value branch must not turn the placeholder 0 into a measurement.
    return impact | {column: zeros + np.nan for column in ("d0", "dz") if column not in collection.columns}


def _has_random_errors(impact: Columns) -> bool:
    """Return whether ErrorD0 holds the Gaussian random numbers of `ImpactParameterSmearing`."""
    if (impact["d0_err"] < 0).any():
        return True
    return 0 < int(np.count_nonzero(impact["d0_err"])) < MIN_SIGN_SAMPLE and not impact["dz_err"].any()


def _compute_from_positions(branches: Branches, name: str, collection: Jagged) -> Columns:
    """Compute true impact parameters from the first of `POSITION_BRANCHES` that is filled, or else return zeros."""
    for branch_by_axis in POSITION_BRANCHES:
        if all(f"{name}.{branch}" in branches for branch in branch_by_axis.values()):
            position = branches.read_jagged(f"{name}.", branch_by_axis).stack("xyz")
            if position[collection["charge"] != 0].any():
                with np.errstate(over="ignore", invalid="ignore"):  # Eta is 999.9 where PT is 0
                    d0, dz = compute_line_impact(position, collection["eta"], collection["phi"])
                return {"d0": d0, "dz": dz}
    return dict.fromkeys(("d0", "dz"), np.zeros(collection.size, np.float32))


def find_primary_vertices(branches: Branches, collision: np.ndarray, tracks: Jagged) -> np.ndarray:
    """Return each event's primary vertex in mm, shape (events, 3).

    Args:
        branches: The batch.
        collision: The generator's collision points, shape (events, 3); NaN for events without a record.
        tracks: With `dz` and `dz_err`. They locate the vertex if there is neither a record nor a `Vertex` branch.
    """
    vertex = np.nan_to_num(collision)
    has_record = ~np.isnan(collision).any(axis=1)
    if "Vertex.Z" in branches:
        vertex_z = _select_hard_vertex(branches, collision, has_record)
    elif has_record.all():
        return vertex
    else:
        vertex_z = np.where(has_record, vertex[:, -1], _estimate_vertex_z(tracks))
    return np.column_stack([vertex[:, :-1], vertex_z])


def _select_hard_vertex(branches: Branches, collision: np.ndarray, has_record: np.ndarray) -> np.ndarray:
    """Return the z of the hard scatter's `Vertex`. The branch is sorted by pT, so a pile-up vertex is often first."""
    *_, collision_z = collision.T
    z = branches["Vertex.Z"]
    creation_index = branches["Vertex.Index"] if "Vertex.Index" in branches else ak.local_index(z)
    distance = abs(ak.where(has_record, z - collision_z, creation_index))
    return ak.to_numpy(ak.fill_none(ak.firsts(z[ak.argmin(distance, axis=1, keepdims=True)]), 0))


def _estimate_vertex_z(tracks: Jagged) -> np.ndarray:
    """Return the weighted median dz of each event's tracks, or zeros if the events show no beam spread."""
    tracks = tracks.filter(np.isfinite(tracks["dz"]))
    vertex_z = np.zeros(len(tracks))
    if not tracks.size:
        return vertex_z
    order = np.lexsort((tracks["dz"], tracks.row))
    weight = 1 / np.hypot(tracks["dz_err"][order], MIN_RESOLUTION, dtype=np.float64) ** 2
    cumulative_weight = np.append(0, np.cumsum(weight))
    has_tracks = tracks.counts > 0
    midpoint = (cumulative_weight[tracks.starts] + cumulative_weight[tracks.offsets[1:]])[has_tracks] / 2
    median_z = tracks["dz"][order[np.searchsorted(cumulative_weight, midpoint) - 1]]
    if np.median(np.abs(median_z)) > MIN_VERTEX_SPREAD:
        vertex_z[has_tracks] = median_z
    return vertex_z


def shift_to_vertex(tracks: Jagged, vertex: np.ndarray) -> Jagged:
    """Make `d0` and `dz` relative to each event's `vertex` (mm, shape (events, 3)), unless the card has done so.

    Args:
        tracks: With `eta`, `phi` and `IMPACT_FIELDS`.
        vertex: The primary vertices.
    """
    if not vertex.any():
        return tracks
    d0_offset, dz_offset = compute_line_impact(vertex[tracks.row], tracks["eta"], tracks["phi"])
    *_, vertex_z = vertex[tracks.row].T
    d0 = _select_most_prompt([tracks["d0"] - d0_offset, tracks["d0"]], tracks["d0_err"])
    # With a beam spot, Delphes 3.5 subtracts its z but still takes the closest approach to the z axis.
    dz_alternatives = [tracks["dz"] - dz_offset, tracks["dz"], tracks["dz"] - (dz_offset - vertex_z)]
    return tracks.replace(d0=d0, dz=_select_most_prompt(dz_alternatives, tracks["dz_err"]))


def _select_most_prompt(alternatives: list[np.ndarray], error: np.ndarray) -> np.ndarray:
    """Return the alternative with the most tracks at 0 within `error`. The bounded score ignores pile-up."""
    resolution = np.hypot(error, MIN_RESOLUTION)
    return max(alternatives, key=lambda values: np.nansum(1 / (1 + (values / resolution) ** 2)))

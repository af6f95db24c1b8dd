"""ATLAS's flavour-tagging HDF5, as written by its training-dataset-dumper and published as JetSet.

The table `jets` has a record for each jet, and a table of tracks has a padded row of records for each jet. Momenta
are in MeV and lengths in mm. The definitions are those of Athena's `FlavorTagDiscriminants`: `deta` and `dphi` are
the track's coordinates minus the jet's, impact parameters refer to the primary vertex, d0 = -x sin(phi) + y cos(phi),
and `leptonID` is the PDG id of the reconstructed electron or muon that uses the track, or 0.
"""

from collections.abc import Mapping

import numpy as np

from jettok.errors import JettokError
from jettok.jagged import Columns
from jettok.physics import pdg
from jettok.readers.array_files import StoredArray
from jettok.readers.padded import get_numeric_fields, to_float_array

JET_TABLE = "jets"
DEFAULT_TRACK_TABLE = "tracks"
TRACK_COLUMNS = "pt,eta,phi,charge,pid,d0,d0_err,dz,dz_err,mask"

# Each tuple has alternative fields, in order of priority.
JET_PT_FIELDS = ("pt", "pt_btagJes")
JET_ETA_FIELDS = ("eta", "eta_btagJes")
LABEL_FIELDS = ("HadronConeExclTruthLabelID", "HadronGhostTruthLabelID")
SIGNIFICANCE_FIELDS = {
    "d0": ("lifetimeSignedD0Significance", "IP3D_signed_d0_significance"),
    "z0SinTheta": ("lifetimeSignedZ0SinThetaSignificance", "IP3D_signed_z0_significance"),
}
REQUIRED_TRACK_FIELDS = ("deta", "dphi", "qOverP")
FIELD_BY_INFO_COLUMN = {"event": "eventNumber", "run": "runNumber", "weight": "mcEventWeight"}
TRUTH_PATTERNS = ("*[Tt]ruth*", "Ghost[BC]Hadrons*", "GhostTaus*", "*DecayLabel", "flavour_label", "isJvt[HP][SU]")

MEDIAN_PT_RANGE = (1.5, 15_000)  # GeV; the units differ by a factor of 1000


def find_track_table(arrays: Mapping[str, StoredArray], collection: str | None) -> str | None:
    """Return the name of the table of tracks, or None if the file does not have ATLAS's layout."""
    names = [name for name, array in arrays.items() if len(array.shape) == 2 and array.dtype.names]
    if not names or JET_TABLE not in arrays or len(arrays[JET_TABLE].shape) != 1 or not arrays[JET_TABLE].dtype.names:
        return None
    name = collection or DEFAULT_TRACK_TABLE
    if name not in names:
        raise JettokError(f"there is no table of tracks {name!r}; select one of {', '.join(names)} with --collection")
    if missing_fields := [field for field in REQUIRED_TRACK_FIELDS if not find_field(arrays[name].dtype, (field,))]:
        raise JettokError(f"the table {name} lacks the track fields {', '.join(missing_fields)}")
    if not find_field(arrays[JET_TABLE].dtype, JET_ETA_FIELDS):
        raise JettokError(f"the table {JET_TABLE} lacks the field {' or '.join(JET_ETA_FIELDS)}")
    return name


def find_field(dtype: np.dtype, alternatives: tuple[str, ...]) -> str | None:
    """Return the first of `alternatives` that is a numeric field of `dtype`."""
    numeric_fields = get_numeric_fields(dtype)
    return next((name for name in alternatives if name in numeric_fields), None)


def _read_field(table: np.ndarray, *alternatives: str, default: float = np.nan) -> np.ndarray:
    name = find_field(table.dtype, alternatives)
    return to_float_array(table[name], name) if name else np.full(table.shape, default)


def _read_impact_parameter(tracks: np.ndarray, name: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the values and their uncertainties. Files for training store only a significance beside each value."""
    values = _read_field(tracks, name)
    if find_field(tracks.dtype, (f"{name}Uncertainty",)):
        return values, _read_field(tracks, f"{name}Uncertainty")
    return values, np.abs(values / _read_field(tracks, *SIGNIFICANCE_FIELDS[name]))


def _validate_units(jets: np.ndarray, gev_per_unit: float) -> None:
    """The jets' own pT reveals a wrong unit. That of their tracks is often only a small part of it."""
    pt = _read_field(jets, *JET_PT_FIELDS) * gev_per_unit
    pt = pt[np.isfinite(pt)]
    if len(pt) and not MEDIAN_PT_RANGE[0] < np.median(pt) < MEDIAN_PT_RANGE[1]:
        raise JettokError(
            f"implausible units: the median pT in the table {JET_TABLE} is {np.median(pt):.3g} GeV. "
            "The values must not be normalised; give a unit other than MeV with --units"
        )


def unpack_tracks(tracks: np.ndarray, jets: np.ndarray, gev_per_unit: float) -> tuple[np.ndarray, Columns]:
    """Return the `TRACK_COLUMNS` in jettok's convention, shape (n_jets, n_slots, n_columns), and `Events.info`.

    Momenta keep the file's unit. If the file has no jet phi, every jet is placed at phi = 0.
    """
    _validate_units(jets, gev_per_unit)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):  # padding holds NaN or 0
        relative_eta = _read_field(tracks, "deta")
        eta = relative_eta + _read_field(jets, *JET_ETA_FIELDS)[:, None]
        phi = _read_field(tracks, "dphi") + _read_field(jets, "phi", default=0)[:, None]
        inverse_sin_theta = np.cosh(eta)
        q_over_p = _read_field(tracks, "qOverP")
        pt = _read_field(tracks, "pt")  # In half precision, it overflows above 65.5 GeV.
        pt = np.where(np.isfinite(pt), pt, 1 / (np.abs(q_over_p) * inverse_sin_theta))
        pt = np.where(pt > 0, pt, np.inf)  # An invalid momentum is counted as not finite, instead of taken as padding.
        d0, d0_err = _read_impact_parameter(tracks, "d0")
        dz, dz_err = (values * inverse_sin_theta for values in _read_impact_parameter(tracks, "z0SinTheta"))
    lepton_id = _read_field(tracks, "leptonID")
    pid = np.where(lepton_id == 0, pdg.PION, lepton_id)  # NaN, so unknown, without the field
    mask = _read_field(tracks, "valid") if find_field(tracks.dtype, ("valid",)) else ~np.isnan(relative_eta)
    charge = np.copysign(1.0, q_over_p)  # also if it has underflowed to 0
    info = {column: jets[name] for column, name in FIELD_BY_INFO_COLUMN.items() if find_field(jets.dtype, (name,))}
    return np.stack([pt, eta, phi, charge, pid, -d0, d0_err, dz, dz_err, mask], axis=-1), info

"""The one conversion from named columns to candidates, for files and for arrays in memory.

A quantity that the input lacks becomes unknown (NaN, or the class `UNKNOWN`), never zero.
"""

from collections.abc import Collection

import numpy as np

from jettok.cut_flow import CutFlow
from jettok.errors import JettokError
from jettok.events import IMPACT_FIELDS
from jettok.jagged import Columns, Jagged
from jettok.physics import pdg
from jettok.physics.classes import UNKNOWN, to_detector_class
from jettok.physics.kinematics import ENERGY, PZ, compute_momentum, from_pt_eta_phi, put_on_shell, to_p4_columns

ALIASES_BY_COLUMN = {
    **dict.fromkeys(("px", "py", "pz", "pt", "eta", "phi", "charge", "mask", "d0", "dz"), ()),
    "energy": ("e",),
    "mass": ("m",),
    "rapidity": ("y",),
    "pid": ("pdgid", "pdg"),
    "d0_err": ("d0err",),
    "dz_err": ("dzerr",),
    "puppi_weight": ("puppiweight",),
}
COLUMN_BY_NAME = {name: column for column, aliases in ALIASES_BY_COLUMN.items() for name in (column, *aliases)}
MOMENTUM_REQUIREMENT = "px, py and pz, or pt, phi and either eta or rapidity"

CMS_FIELD_BY_COLUMN = {
    **{name: name for name in ("pt", "eta", "phi", "mass", "charge", "d0", "dz")},
    "pid": "pdgId",
    "d0_err": "d0Err",
    "dz_err": "dzErr",
    "puppi_weight": "puppiWeight",  # absent from NanoAOD 15, whose momenta include it
}
CMS_DXY_FIELD_BY_COLUMN = {"d0": "dxy", "d0_err": "dxyErr"}
CMS_FIELDS = (*CMS_FIELD_BY_COLUMN.values(), *CMS_DXY_FIELD_BY_COLUMN.values())
CMS_FORWARD_HADRON = 1  # the pdgId of deposits in the forward calorimeter
CMS_FORWARD_PHOTON = 2
MM_PER_CM = 10.0

MAX_CLASS_NUMBER = 10  # PDG ids up to here are quarks or unassigned, so a detector never reports them
MIN_BSM_ID = 1_000_000
MAX_CHARGE = 2
MAX_ENERGY = 1e12  # GeV; far larger values overflow in the clustering
MIN_ENERGY_RATIO = 0.98  # energy / momentum; a smaller ratio is not a rounding error
MAX_SPACELIKE_FRACTION = 0.1


def get_cms_fields(field_names: Collection[str]) -> dict[str, str]:
    """Map each column to its NanoAOD field, for the fields in `field_names` (without the collection's prefix)."""
    field_by_column = dict(CMS_FIELD_BY_COLUMN)
    if "dxy" in field_names:
        field_by_column |= CMS_DXY_FIELD_BY_COLUMN
    return {column: field for column, field in field_by_column.items() if field in field_names}


def convert_cms_columns(constituents: Jagged) -> Jagged:
    """Convert from the CMS convention: lengths in cm, d0 = -x sin(phi) + y cos(phi), and pdgId 1 and 2."""
    factors = dict.fromkeys(IMPACT_FIELDS, MM_PER_CM) | {"d0": -MM_PER_CM}
    converted = {name: constituents[name] * factor for name, factor in factors.items() if name in constituents.columns}
    if "pid" in constituents.columns:
        pid = constituents["pid"]
        converted["pid"] = np.select(
            [pid == CMS_FORWARD_HADRON, pid == CMS_FORWARD_PHOTON], [pdg.K_LONG, pdg.PHOTON], pid
        )
    return constituents.replace(**converted)


def has_momentum(column_names: Collection[str]) -> bool:
    """Return whether these columns determine a three-momentum."""
    names = set(column_names)
    return {"px", "py", "pz"} <= names or {"pt", "phi", "eta"} <= names or {"pt", "phi", "rapidity"} <= names


def _compute_p4(constituents: Jagged) -> np.ndarray:
    """Return four-momenta of shape (n, 4), in the unit of the input."""
    columns = constituents.columns
    if "pt" in columns and (columns["pt"] < 0).any():
        raise JettokError(f"pt must not be negative, got {np.nanmin(columns['pt']):g}: check the order of the columns")
    mass = np.fmax(columns.get("mass", 0.0), 0.0)
    if {"px", "py", "pz"} <= columns.keys():
        p4 = put_on_shell(constituents.stack(("px", "py", "pz")), mass)
    elif "eta" in columns:
        p4 = from_pt_eta_phi(columns["pt"], columns["eta"], columns["phi"], mass)
    else:
        p4 = from_pt_eta_phi(columns["pt"], columns["rapidity"], columns["phi"], mass)
        p4[:, PZ] = np.hypot(columns["pt"], mass) * np.sinh(columns["rapidity"])
        p4 = put_on_shell(p4, mass)
    if "energy" in columns:
        momentum = compute_momentum(p4)
        spacelike_count = np.sum(columns["energy"] < MIN_ENERGY_RATIO * momentum)
        if spacelike_count > MAX_SPACELIKE_FRACTION * constituents.size:
            raise JettokError(
                f"{spacelike_count} of {constituents.size} constituents have less energy than momentum: "
                "check the order of the columns"
            )
        p4[:, ENERGY] = np.maximum(columns["energy"], momentum)  # float32 rounding can leave the energy just below
    return p4


def _parse_pdg_ids(values: np.ndarray) -> np.ndarray:
    """Return int64 ids, with 0 for NaN."""
    values = np.where(np.isnan(values), 0, values)
    is_invalid = (values != np.rint(values)) | (np.abs(values) >= 2**31)
    if is_invalid.any():
        raise JettokError(f"pid must hold PDG ids, got {values[is_invalid][0]:g}: check the order of the columns")
    pid = values.astype(np.int64)
    is_class_number = (pid != 0) & (np.abs(pid) <= MAX_CLASS_NUMBER)
    if is_class_number.any():
        raise JettokError(
            f"pid must hold PDG ids of detector particles, got {np.unique(pid[is_class_number]).tolist()}. "
            "Map class numbers to 11, 13, 22, ±211 and 130, or omit pid; "
            "for the forward-calorimeter ids 1 and 2 of CMS, set convention to 'cms'"
        )
    return pid


def _drop_items(constituents: Jagged, is_dropped: np.ndarray, reason: str, cut_flow: CutFlow) -> Jagged:
    cut_flow.drop("candidates", reason, is_dropped.sum())
    return constituents.filter(~is_dropped) if is_dropped.any() else constituents


def _drop_invisible_particles(constituents: Jagged, cut_flow: CutFlow) -> Jagged:
    constituents = _drop_items(constituents, np.isin(np.abs(constituents["pid"]), pdg.NEUTRINOS), "neutrino", cut_flow)
    pid = constituents["pid"]
    # Smaller ids without a charge may be placeholders for an unidentified candidate.
    return _drop_items(constituents, (np.abs(pid) > MIN_BSM_ID) & pdg.is_invisible(pid), "invisible particle", cut_flow)


def _drop_pile_up(constituents: Jagged, cut_flow: CutFlow) -> Jagged:
    weight = constituents["puppi_weight"]
    is_valid = (weight >= 0) & (weight <= 1)
    if not is_valid.all():
        raise JettokError(f"puppi_weight must be between 0 and 1, got {weight[~is_valid][0]:g}")
    return _drop_items(constituents, weight == 0, "pile-up", cut_flow)


def _classify(constituents: Jagged) -> tuple[np.ndarray, np.ndarray]:
    """Return each constituent's detector class and charge. The charge is NaN if no column determines it."""
    pid = constituents.columns.get("pid", np.zeros(constituents.size, np.int64))
    species_charge = pdg.get_charge(pid)
    is_identified = (species_charge != 0) | (pid == pdg.PHOTON) | pdg.is_hadron(pid)
    if "charge" in constituents.columns:
        charge = constituents["charge"].astype(np.float64)
    else:
        charge = np.where(is_identified, species_charge, np.nan)
    is_invalid = (np.abs(charge) > MAX_CHARGE) | (np.abs(charge - np.rint(charge)) > 0)
    if is_invalid.any():
        raise JettokError(
            f"charge must be an integer from {-MAX_CHARGE} to {MAX_CHARGE}, got {charge[is_invalid][0]:g}"
        )
    detector_class = to_detector_class(pid, np.nan_to_num(charge))
    detector_class[~is_identified | np.isnan(charge)] = UNKNOWN
    return detector_class, charge


def get_impact_parameters(constituents: Jagged, charge: np.ndarray) -> Columns:
    """Return the `IMPACT_FIELDS` columns, with NaN for neutral constituents and for values without an uncertainty.

    A value without an uncertainty is a placeholder or the generator's truth, not a measurement.
    """
    missing = np.full(constituents.size, np.nan)
    impact_parameters: Columns = {}
    for name in ("d0", "dz"):
        value = constituents.columns.get(name, missing)
        uncertainty = constituents.columns.get(f"{name}_err", missing)
        is_measured = (uncertainty > 0) & np.isfinite(uncertainty) & np.isfinite(value) & (charge != 0)
        impact_parameters[name] = np.where(is_measured, value, np.nan)
        impact_parameters[f"{name}_err"] = np.where(is_measured, uncertainty, np.nan)
    return impact_parameters


def make_candidates(
    constituents: Jagged, gev_per_unit: float, cut_flow: CutFlow, feature_names: Collection[str] = ()
) -> Jagged:
    """Convert named columns to candidates with `CANDIDATE_FIELDS` and `candidate`.

    Args:
        constituents: Columns named as the keys of `ALIASES_BY_COLUMN`, with lengths in mm. Others are ignored.
            If items were removed already, the column `candidate` has each one's original index in its row.
        gev_per_unit: The unit of the momentum columns, in GeV.
        cut_flow: Receives the counts of dropped constituents: invisible particles, and those of PUPPI weight 0.
        feature_names: Further columns of `constituents` to keep unchanged.
    """
    if not has_momentum(constituents.columns):
        raise JettokError(f"expected {MOMENTUM_REQUIREMENT}, got {', '.join(constituents.columns) or 'no columns'}")
    if "candidate" not in constituents.columns:
        constituents = constituents.replace(candidate=constituents.position)
    if "puppi_weight" in constituents.columns:
        constituents = _drop_pile_up(constituents, cut_flow)
    if "pid" in constituents.columns:
        constituents = constituents.replace(pid=_parse_pdg_ids(constituents["pid"]))
        constituents = _drop_invisible_particles(constituents, cut_flow)
    with np.errstate(over="ignore", invalid="ignore"):  # `build_jets` drops and counts non-finite momenta
        p4 = _compute_p4(constituents) * gev_per_unit
        if "puppi_weight" in constituents.columns:
            p4 *= constituents["puppi_weight"][:, None]
        detector_class, charge = _classify(constituents)
    max_energy = np.max(p4[:, ENERGY], initial=0, where=np.isfinite(p4[:, ENERGY]))
    if max_energy > MAX_ENERGY:
        raise JettokError(f"a constituent has an energy of {max_energy:.3g} GeV; the limit is {MAX_ENERGY:g} GeV")
    columns = {"pid": detector_class, "charge": charge, **to_p4_columns(p4)}
    columns |= {name: constituents[name] for name in ("candidate", *feature_names)}
    return Jagged(constituents.offsets, columns | get_impact_parameters(constituents, charge))

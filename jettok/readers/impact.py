"""Impact parameters of tracks: moving their origin to the primary vertex, and smearing unsmeared ones.

Lengths are in mm, and d0 = x sin(phi) - y cos(phi) at the point of closest approach.
"""

import zlib
from pathlib import Path

import numpy as np

from jettok.cut_flow import CutFlow
from jettok.events import IMPACT_FIELDS
from jettok.jagged import Columns, Jagged
from jettok.readers.base import ReadOptions, format_path
from jettok.readers.candidates import get_impact_parameters
from jettok.simulation.profiles import PROFILE_NAMES, DetectorProfile, load_profile, resolve_detector

DEFAULT_PROFILE = "cms"
MIN_DISPLACEMENT = 1e-3  # mm; above the rounding of float32 positions, and far below a B hadron's flight length


def compute_line_impact(position: np.ndarray, eta: np.ndarray, phi: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Compute d0 and dz of straight lines through `position`, shape (tracks, 3), with directions `eta` and `phi`.

    Subtracting them from a track's impact parameters moves the origin of those to `position`.
    """
    x, y, z = position.T
    d0 = x * np.sin(phi) - y * np.cos(phi)
    dz = z - (x * np.cos(phi) + y * np.sin(phi)) * np.sinh(eta)
    return d0, dz


def smear_unmeasured_tracks(tracks: Jagged, options: ReadOptions, cut_flow: CutFlow) -> Columns:
    """Return the `IMPACT_FIELDS` of one batch of tracks, smeared if the file holds true values without errors.

    A true value is never returned: it is either smeared or replaced by NaN.

    Args:
        tracks: `pt` (GeV), `eta`, `charge`, and `IMPACT_FIELDS` from the primary vertex. A missing error is 0.
        options: `smear_tracks` enables the smearing, `detector` sets its resolution, and `seed` its random numbers.
        cut_flow: Receives the number of tracks that were smeared, or the reason why they were not.
    """
    # The decision is made per batch: a card that smears also leaves errors of 0 outside its resolution tables.
    if (tracks["d0_err"] > 0).any() or (tracks["dz_err"] > 0).any():
        return get_impact_parameters(tracks, tracks["charge"])
    unknown = dict.fromkeys(IMPACT_FIELDS, np.full(tracks.size, np.nan))
    has_truth = np.isfinite(tracks["d0"]) & np.isfinite(tracks["dz"])
    # Smearing a sample without decay vertices would make every b jet look like a light jet.
    if not (np.abs(tracks["d0"][has_truth]) > MIN_DISPLACEMENT).any():
        cut_flow.add("tracks", "have no impact parameters: the file has no displaced tracks", has_truth.sum())
        return unknown
    profile_name, profile = _select_profile(options.detector)
    if profile is None or not options.smear_tracks:
        cut_flow.add("tracks", "have no impact parameters: the file has no errors and smearing is off", has_truth.sum())
        return unknown

    d0_err, dz_err = profile.tracker.compute_impact_resolution(tracks["pt"], tracks["eta"])
    is_smeared = has_truth & (d0_err > 0) & (dz_err > 0)
    content_hash = zlib.crc32(tracks["eta"].astype(np.float32).tobytes())  # independent of the file's name and units
    d0_pull, dz_pull = np.random.default_rng([options.seed, content_hash]).standard_normal((2, len(is_smeared)))
    smeared = {
        "d0": tracks["d0"] + d0_err * d0_pull,
        "d0_err": d0_err,
        "dz": tracks["dz"] + dz_err * dz_pull,
        "dz_err": dz_err,
    }
    cut_flow.add("tracks", f"smeared in d0 and dz with the {profile_name} resolution", is_smeared.sum())
    cut_flow.add("tracks", f"have no impact parameters: outside the {profile_name} range", np.sum(~is_smeared))
    return {name: np.where(is_smeared, values, np.nan) for name, values in smeared.items()}


def _select_profile(detector: str) -> tuple[str, DetectorProfile | None]:
    """Return the name and the profile whose resolution smears the tracks. Particle level has no tracker."""
    resolved = resolve_detector(detector)
    if isinstance(resolved, DetectorProfile):
        return format_path(Path(detector).name), resolved
    if resolved == "particle":
        return resolved, None
    name = resolved if resolved in PROFILE_NAMES else DEFAULT_PROFILE
    return name, load_profile(name)

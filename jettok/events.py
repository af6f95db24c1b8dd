"""The output of every reader and of the simulation: a batch of events as flat columns, in GeV and mm."""

from dataclasses import dataclass, field

import numpy as np

from jettok.cut_flow import CutFlow
from jettok.jagged import Columns, Jagged
from jettok.physics.kinematics import P4

IMPACT_FIELDS = ("d0", "d0_err", "dz", "dz_err")

# `pid` is a detector class (`physics.classes.to_detector_class`), never a true species. An unmeasured charge or impact
# parameter is NaN. d0 = x sin(phi) - y cos(phi) at the point of closest approach to the primary vertex.
CANDIDATE_FIELDS = ("pid", "charge", *P4, *IMPACT_FIELDS)

# `status` follows HepMC: 1 is final, 2 is decayed, 4 is a beam. (x, y, z) is the production vertex. `mother` and the
# optional `candidate` (the particle's reconstructed counterpart) are indices within the event, or -1. Without
# `candidate`, particles are linked to candidates by angular distance.
PARTICLE_FIELDS = ("pid", "status", "mother", *P4, "x", "y", "z")

JET_FIELDS = (
    *("reco", "truth", "flavour", "file", "jet", "entry", "event", "run", "lumi", "weight"),
    *("radius", "min_pt", "exponent", "label"),
)
# A kept branch or a feature with one of these names would replace a field of the jets, their nodes or the predictions.
RESERVED_FIELDS = frozenset(
    (
        *(*JET_FIELDS, *CANDIDATE_FIELDS, "parent", "candidate", "tree", "status", "detector"),
        *("pt", "eta", "phi", "mass", "x", "y", "z", "t", "rho", "theta", "tau", "e", "E", "m", "M"),  # in `vector`
    )
)


@dataclass(frozen=True)
class ExtraFields:
    """The fields that an input's jets have beside the standard ones. Both are sorted by name.

    Args:
        jet_dtypes: The name of the dtype of each extra jet field.
        feature_names: The extra float32 fields of the reco nodes.
    """

    jet_dtypes: dict[str, str] = field(default_factory=dict)
    feature_names: tuple[str, ...] = ()


@dataclass(frozen=True)
class JetCollection:
    """The jets that a file holds for a batch of events, in the file's order.

    Args:
        name: The name of the collection.
        counts: The number of jets in each event, shape (n_events,).
        constituents: A row for each jet. The column `candidate` refers to that column of the event's candidates, and
            is negative for a constituent that is not in the file.
    """

    name: str
    counts: np.ndarray
    constituents: Jagged


@dataclass(frozen=True)
class Events:
    """A batch of events from one source.

    Args:
        file: The name of the source.
        info: Columns of shape (n_events,): `entry` (the index in the file) and, if the file has them, `event` (the
            event number), `run`, `lumi`, `weight` and `label`.
        candidates: Particle-flow candidates, with `CANDIDATE_FIELDS`. None before the detector simulation. The optional
            column `candidate` has each one's index in the input's row, before any was dropped, in ascending order.
        particles: The generator record, with `PARTICLE_FIELDS`. None if the file has none.
        row_is_jet: Whether each row holds the constituents of one jet, so that jet finding and cuts are skipped.
        resonances: PDG ids in order of priority. A jet's label is the first that the jet contains.
        cut_flow: The counts of what the reader dropped.
        jets: The file's own jets, which replace jet finding.
        jet_fields: Extra fields of the jets, or their `label`, with one value for each of `jets`.
        event_fields: The same with shape (n_events,). Each jet gets its event's value.
        feature_names: The columns of `candidates` that become extra fields of the reco nodes.
        has_verified_units: Whether the reader has checked the unit of the momenta, so that `build_jets` need not.
    """

    file: str
    info: Columns
    candidates: Jagged | None
    particles: Jagged | None = None
    row_is_jet: bool = False
    resonances: tuple[int, ...] | None = None
    cut_flow: CutFlow = field(default_factory=CutFlow)
    jets: JetCollection | None = None
    jet_fields: Columns = field(default_factory=dict)
    event_fields: Columns = field(default_factory=dict)
    feature_names: tuple[str, ...] = ()
    has_verified_units: bool = False

    def __len__(self) -> int:
        return len(self.info["entry"])

    def get_identifiers(self) -> Columns:
        """Return `info` with defaults for missing columns, in the same order and dtypes for every reader."""
        entry = self.info["entry"].astype(np.int64)
        missing = np.full(len(self), -1)
        defaults = {"entry": entry, "event": entry, "run": missing, "lumi": missing, "weight": np.ones(len(self))}
        if "label" in self.info:
            defaults["label"] = missing
        return {name: self.info.get(name, default).astype(default.dtype) for name, default in defaults.items()}

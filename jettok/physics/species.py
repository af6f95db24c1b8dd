"""The species table: names, mass ranges and lifetimes. `scripts/build_species.py` generates it from Pythia."""

import csv
from functools import cache
from importlib.resources import files

import numpy as np

from jettok.physics import pdg

# These reach the calorimeters, so a generated tree never decays them.
DETECTOR_STABLE = (
    pdg.ELECTRON,
    pdg.MUON,
    *pdg.NEUTRINOS,
    pdg.PHOTON,
    pdg.PION,
    pdg.KAON,
    pdg.K_LONG,
    pdg.PROTON,
    pdg.NEUTRON,
)
MIN_LEAF_CTAU = 10.0  # mm; an unstable species with a longer c tau may be a leaf as well as decay
MIN_ENERGY_RELEASE = 1e-4  # GeV; the minimum of a parent's mass minus the masses of two or more products


@cache
def read_builtin_table() -> str:
    """Return the CSV text of the species table in the package."""
    return files("jettok.physics").joinpath("species.csv").read_text(encoding="utf-8")


class SpeciesTable:
    """Columns of shape (n_species,), sorted by PDG id, with separate entries for antiparticles.

    Args:
        table: CSV text with the columns pid, name, antiname, mass, min_mass, max_mass (GeV) and ctau (mm).
    """

    def __init__(self, table: str) -> None:
        rows = list(csv.DictReader(table.splitlines()))
        rows += [row | {"pid": f"-{row['pid']}", "name": row["antiname"]} for row in rows if row["antiname"]]
        rows.sort(key=lambda row: int(row["pid"]))
        self.pid = np.array([int(row["pid"]) for row in rows])
        self.name = [row["name"] for row in rows]
        self.mass = np.array([float(row["mass"]) for row in rows])
        self.min_mass = np.array([float(row["min_mass"]) for row in rows])
        self.max_mass = np.array([float(row["max_mass"]) for row in rows])
        self.ctau = np.array([float(row["ctau"]) for row in rows])
        self.quantum_numbers = pdg.get_quantum_numbers(self.pid)  # shape (n_species, 5)
        self.may_decay = ~np.isin(np.abs(self.pid), DETECTOR_STABLE)
        self.may_be_leaf = ~self.may_decay | (self.ctau > MIN_LEAF_CTAU)

    def __len__(self) -> int:
        return len(self.pid)

    def index(self, pid: np.ndarray) -> np.ndarray:
        """Return the table index of each PDG id, or -1 if it is not listed."""
        indices = np.minimum(np.searchsorted(self.pid, pid), len(self) - 1)
        return np.where(self.pid[indices] == pid, indices, -1)


@cache
def load_builtin_species() -> SpeciesTable:
    """Return the species table in the package."""
    return SpeciesTable(read_builtin_table())

"""Tokens for truth species. An unlisted species gets a token that keeps its charge and baryon number."""

import numpy as np

from jettok.errors import JettokError
from jettok.physics import pdg
from jettok.physics.species import SpeciesTable
from jettok.tokenization.fields import CategoricalField, Field

MAX_UNLISTED_CHARGE = 2  # with the next, enough for nuclei up to helium
MAX_UNLISTED_BARYON_NUMBER = 4
UNLISTED_SPECIES = [
    (charge, baryon_number)
    for charge in range(-MAX_UNLISTED_CHARGE, MAX_UNLISTED_CHARGE + 1)
    for baryon_number in range(-MAX_UNLISTED_BARYON_NUMBER, MAX_UNLISTED_BARYON_NUMBER + 1)
]


class SpeciesField(Field):
    """A token for each selected entry of a species table, then the tokens of unlisted species.

    `entry`, `pid`, `charge` and `mass` (GeV) have a value per token. An unlisted species has entry -1 and pid 0.

    Args:
        is_selected: A mask over `species`.
        token_template: Formats a species' name as its token.
        include_unlisted: Whether the field has tokens for unlisted species.
    """

    def __init__(
        self,
        name: str,
        species: SpeciesTable,
        is_selected: np.ndarray,
        token_template: str = "{}",
        include_unlisted: bool = True,
    ) -> None:
        entries = np.flatnonzero(is_selected)
        unlisted = UNLISTED_SPECIES if include_unlisted else []
        unlisted_charges, unlisted_baryon_numbers = np.array(unlisted, np.int64).reshape(-1, 2).T
        listed_names = [species.name[entry] for entry in entries]
        unlisted_names = [f"X[Q={charge},B={baryon_number}]" for charge, baryon_number in unlisted]
        super().__init__(name, [token_template.format(species_name) for species_name in listed_names + unlisted_names])
        self._listed = CategoricalField(name, dict(zip(species.pid[entries].tolist(), listed_names, strict=True)))
        proton_mass = species.mass[species.pid == pdg.PROTON].item()
        self.entry = np.append(entries, np.full(len(unlisted), -1))
        self.pid = np.append(species.pid[entries], np.zeros(len(unlisted), np.int64))
        self.charge = np.append(pdg.get_charge(species.pid[entries]), unlisted_charges)
        self.mass = np.append(species.mass[entries], np.abs(unlisted_baryon_numbers) * proton_mass)

    def is_listed(self, pid: np.ndarray) -> np.ndarray:
        return self._listed.find_indices(pid) >= 0

    def encode(self, pid: np.ndarray, charge: np.ndarray) -> np.ndarray:
        """Each particle's token index within the field."""
        indices = self._listed.find_indices(pid)
        for node in np.flatnonzero(indices < 0):
            baryon_number = pdg.get_baryon_number(pid[node : node + 1])[0]
            if (charge[node], baryon_number) not in UNLISTED_SPECIES:
                raise JettokError(
                    f"no token for PDG id {pid[node]} with charge {charge[node]:g} and baryon number {baryon_number}: "
                    f"the limits for unlisted species are {MAX_UNLISTED_CHARGE} and {MAX_UNLISTED_BARYON_NUMBER}"
                )
            indices[node] = len(self._listed) + UNLISTED_SPECIES.index((charge[node], baryon_number))
        return indices

"""What a model is trained to do: which jets are usable, and the source and target sequences that each becomes."""

from abc import ABC, abstractmethod
from collections.abc import Collection
from dataclasses import dataclass
from numbers import Integral, Real
from typing import ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from jettok.arguments import require_type
from jettok.errors import JettokError
from jettok.jagged import Jagged
from jettok.physics.pdg import FLAVOURS
from jettok.storage.coverage import has_supported_size
from jettok.tokenization import pretraining
from jettok.tokenization.codec import encode_trees
from jettok.tokenization.inputs import validate_trees
from jettok.tokenization.scheme import Scheme
from jettok.trees.schema import TRUTH_DTYPES

NO_CLASS = -1


class Task(ABC):
    """In each method, `table` holds a batch of jets and `reco` their reco trees.

    Attributes:
        masks_inputs: Whether augmentation removes information from some jets.
    """

    masks_inputs: ClassVar[bool] = True

    def find_usable_jets(self, table: pa.Table, reco: Jagged) -> np.ndarray:
        """Return a mask of shape (jets,)."""
        return has_supported_size(reco.counts)

    def read_truth(self, table: pa.Table) -> Jagged | None:
        """Return the truth trees, if the task uses them."""
        return None

    @abstractmethod
    def encode_jets(
        self, scheme: Scheme, table: pa.Table, reco: Jagged, truth: Jagged | None, rng: np.random.Generator
    ) -> tuple[Jagged, Jagged]:
        """Return the source and target sequences, each with the column `id`."""


@dataclass(frozen=True)
class Translation(Task):
    """Reco trees to truth trees."""

    def find_usable_jets(self, table: pa.Table, reco: Jagged) -> np.ndarray:
        if "truth" not in table.column_names:
            return np.zeros(len(reco), bool)
        return has_supported_size(reco.counts) & (pc.list_value_length(table["truth"]).to_numpy() > 0)

    def read_truth(self, table: pa.Table) -> Jagged:
        return validate_trees(Jagged.from_arrow(table["truth"], TRUTH_DTYPES), "truth")

    def encode_jets(
        self, scheme: Scheme, table: pa.Table, reco: Jagged, truth: Jagged | None, rng: np.random.Generator
    ) -> tuple[Jagged, Jagged]:
        return encode_trees(scheme, reco), encode_trees(scheme, reco, truth)


@dataclass(frozen=True)
class Pretraining(Task):
    """Self-supervised training on reco trees.

    Args:
        generation_fraction: The fraction of jets that is generated from the header alone. The rest has masked subtrees.
    """

    generation_fraction: float = 0.5
    masks_inputs: ClassVar[bool] = False  # The model would learn to generate such jets.

    def __post_init__(self) -> None:
        require_type("generation_fraction", self.generation_fraction, Real)
        if not 0 <= self.generation_fraction <= 1:
            raise JettokError(f"generation_fraction must be from 0 to 1, not {self.generation_fraction}")

    def encode_jets(
        self, scheme: Scheme, table: pa.Table, reco: Jagged, truth: Jagged | None, rng: np.random.Generator
    ) -> tuple[Jagged, Jagged]:
        compact_scheme = pretraining.require_compact_scheme(scheme)
        sequences = encode_trees(scheme, reco)
        is_generated = rng.random(len(sequences)) < self.generation_fraction
        generation_pairs = pretraining.make_generation_pairs(compact_scheme, sequences.take(is_generated))
        masked_pairs = pretraining.make_masked_pairs(compact_scheme, sequences.take(~is_generated), rng)
        input_order = np.argsort(np.argsort(~is_generated, kind="stable"))
        sides = zip(generation_pairs, masked_pairs, strict=True)
        source, target = (Jagged.concatenate(list(side)).take(input_order) for side in sides)
        return source, target


@dataclass(frozen=True)
class Classification(Task):
    """Classification by an integer column.

    Args:
        column: The column's name, such as "label".
        values: Class i is the jets whose column holds `values[i]`. Jets with other values are skipped.
    """

    column: str
    values: tuple[int, ...]

    def __post_init__(self) -> None:
        require_type("column", self.column, str)
        is_integers = isinstance(self.values, Collection) and all(isinstance(value, Integral) for value in self.values)
        if not is_integers or not 0 < len(set(self.values)) == len(self.values):
            raise JettokError(f"values must be distinct integers, not {self.values!r}")

    def get_class_names(self) -> list[str]:
        return [FLAVOURS[value] if self.column == "flavour" else str(value) for value in self.values]

    def get_class_indices(self, column_values: np.ndarray) -> np.ndarray:
        """Return each value's index in `values`, or `NO_CLASS`."""
        matches = column_values[:, None] == np.array(self.values)
        return np.where(matches.any(axis=1), matches.argmax(axis=1), NO_CLASS)

    def find_usable_jets(self, table: pa.Table, reco: Jagged) -> np.ndarray:
        if self.column not in table.column_names:
            return np.zeros(len(reco), bool)
        return has_supported_size(reco.counts) & (self.get_class_indices(table[self.column].to_numpy()) != NO_CLASS)

    def encode_jets(
        self, scheme: Scheme, table: pa.Table, reco: Jagged, truth: Jagged | None, rng: np.random.Generator
    ) -> tuple[Jagged, Jagged]:
        class_indices = self.get_class_indices(table[self.column].to_numpy())
        return encode_trees(scheme, reco), Jagged(np.arange(len(reco) + 1), {"id": class_indices})

"""The base class of the token schemes. A scheme is built from a *definition*: plain JSON that checkpoints store."""

from abc import ABC, abstractmethod
from typing import Any

import numpy as np

from jettok.errors import JettokError
from jettok.jagged import Columns, Jagged
from jettok.physics.species import SpeciesTable
from jettok.tokenization.feature_field import FeatureField
from jettok.tokenization.fields import BinnedField, CategoricalField, Field
from jettok.tokenization.syntax import FIRST_CONDITION, Syntax

TOKEN_FORMAT = 2
MAX_CONSTITUENTS = 512
# Spare ids are reserved, so that a new task or condition moves no id. Condition tokens replace the first spare ones.
SPARE_TOKEN_COUNT = 24
SPECIAL_TOKENS = [
    *("<s>", "</s>", "<pad>", "<unk>", "<mask>", "<fill>", "<generate>", "<classify>"),
    *(f"<spare{index}>" for index in range(SPARE_TOKEN_COUNT)),
]


class Scheme(ABC):
    """A vocabulary, a grammar for each side, and the conversion between trees and token values.

    Subclasses add their fields in `__init__`, in the order of their ids, and then set the attributes declared here.
    """

    source: Syntax
    target: Syntax
    flavour: CategoricalField
    root_pt: BinnedField
    flavour_prefix: tuple[int, ...] = ()  # the ids before the flavour in a truth sequence; `root_pt` follows it
    link: Field | None = None
    resonance: CategoricalField | None = None
    features: tuple[FeatureField, ...] = ()  # the last fields of the vocabulary; only sources have their tokens
    default_max_length: int
    default_conditions: tuple[str, ...] = ()

    def __init__(self, definition: dict[str, Any]) -> None:
        self.definition = definition
        self.order = definition["order"]
        self.species = SpeciesTable(definition["species"])
        self.fields: list[Field] = []
        self.tokens: list[str] = []
        conditions = definition.get("conditions", [])  # format 1 has none
        self.condition_ids: dict[str, int] = {name: index for index, name in enumerate(conditions, FIRST_CONDITION)}
        special_tokens = list(SPECIAL_TOKENS)
        for name, token_id in self.condition_ids.items():
            special_tokens[token_id] = f"<{name}>"
        self.add_field(Field("special", special_tokens))

    def add_field[FieldType: Field](self, field: FieldType) -> FieldType:
        """Append the tokens of `field` to the vocabulary."""
        field.start = len(self.tokens)
        self.fields.append(field)
        self.tokens += field.tokens
        return field

    def add_binned_field(self, name: str, *extra_values: str) -> BinnedField:
        return self.add_field(BinnedField(name, **self.definition["bins"][name], extra_values=extra_values))

    @staticmethod
    @abstractmethod
    def define_binnings(bins: int | None) -> dict[str, Any]:
        """The result of `define_binning` for each quantity, for the tokenizer's argument `bins`."""

    @abstractmethod
    def encode_source(self, reco: Jagged) -> Jagged:
        """The source sequences of validated reco trees, with an `id` column. `reco` has a column for each feature."""

    @abstractmethod
    def encode_target(self, truth: Jagged, reco: Jagged) -> Jagged:
        """The target sequences of validated truth trees, with an `id` column."""

    @abstractmethod
    def decode_source(self, trees: Jagged, values: Columns) -> Jagged:
        """Add the columns of a reco tree to the result of `source.parse`."""

    @abstractmethod
    def decode_target(self, trees: Jagged, values: Columns, sources: Jagged | None) -> Jagged:
        """Add the columns of a truth tree to the result of `target.parse`. An undecodable tree has a NaN energy."""

    def get_pt_unit(self, sources: Jagged) -> np.ndarray:
        """The unit of `root_pt` in GeV, for each source sequence."""
        return np.ones(len(sources))

    def parse_sources(self, sources: Jagged) -> tuple[Jagged, Columns]:
        """`source.parse`, with a `JettokError` for an invalid sequence."""
        trees, values, error_positions = self.source.parse(sources)
        self.raise_on_syntax_error(sources, error_positions, "reco")
        return trees, values

    def raise_on_syntax_error(self, sequences: Jagged, error_positions: np.ndarray, side: str) -> None:
        invalid_rows = np.flatnonzero(error_positions >= 0)
        if not len(invalid_rows):
            return
        row = invalid_rows[0]
        position = error_positions[row]
        reason = f"it ends early, after {position} tokens"
        if position < sequences.counts[row]:
            token = self.tokens[sequences["id"][sequences.starts[row] + position]]
            reason = f"unexpected token {token!r} at position {position}"
        raise JettokError(f"sequence {row} is not a {side} tree: {reason}")

"""Turns a token scheme into the sizes and constant tensors that the layers are built from."""

from functools import lru_cache

import numpy as np
import torch

from jettok.modeling.features.columns import LEAF_FEATURES, NODE_FEATURES, PAIR_FEATURES, STEP_FEATURES, count_columns
from jettok.modeling.features.direct_labels import ORIGINS
from jettok.modeling.features.token_table import get_token_table
from jettok.modeling.layers.inputs import InputSpec
from jettok.physics import pdg
from jettok.physics.species import SpeciesTable
from jettok.tokenization.fields import Field
from jettok.tokenization.scheme import Scheme
from jettok.tokenization.species_field import SpeciesField
from jettok.tokenization.syntax import Role
from jettok.trees.taus import MODES

TRAIT_COUNT = 32
# How much of a token's vector is its own learned row, beside the part that follows from its traits.
BIN_ROW_SCALE = 0.2
SPECIES_ROW_SCALE = 0.7
REFERENCE_MASSES = (0.14, 0.5, 0.8, 1.3, 2, 3.2, 5.4)  # GeV


def _compute_bin_traits(field: Field) -> np.ndarray:
    """Sinusoids over a field's bins, down to a period of 6 bins. Its other tokens get zeros."""
    cycles = 0.5 * max(field.bin_count / 3, 2) ** np.linspace(0, 1, TRAIT_COUNT // 2)
    angles = 2 * np.pi * cycles * (np.arange(field.bin_count)[:, None] + 0.5) / max(field.bin_count, 1)
    traits = np.hstack([np.sin(angles), np.cos(angles)]) * (2 / TRAIT_COUNT) ** 0.5
    return np.pad(traits, ((0, len(field) - field.bin_count), (0, 0)))


def _compute_species_traits(field: SpeciesField, species: SpeciesTable) -> np.ndarray:
    quantum_numbers = pdg.get_quantum_numbers(field.pid).T
    heaviest_quark = pdg.get_heaviest_quark(field.pid)
    log_ctau = np.log10(species.ctau[field.entry] + 1e-9)
    traits = [
        *quantum_numbers,
        *np.abs(quantum_numbers),
        *((heaviest_quark == quark) * sign for quark in (3, 4, 5) for sign in (1, np.sign(field.pid))),
        *(1 / (1 + 8 * np.log((field.mass + 0.01) / mass) ** 2) for mass in REFERENCE_MASSES),
        *(np.abs(field.pid) % 10 == spin_states for spin_states in (1, 2, 3)),
        *(log_ctau > threshold for threshold in (-8, -3, 1)),
        pdg.is_invisible(field.pid),
        pdg.is_hadron(field.pid),
        field.entry < 0,
    ]
    return 0.4 * np.column_stack(traits)


@lru_cache(maxsize=8)
def get_token_fields(scheme: Scheme) -> np.ndarray:
    """Each token's index in `scheme.fields`."""
    return np.repeat(np.arange(len(scheme.fields), dtype=np.int8), [len(field) for field in scheme.fields])


@lru_cache(maxsize=8)
def get_input_spec(scheme: Scheme) -> InputSpec:
    traits = []
    row_scales: list[float | None] = []
    for field in scheme.fields:
        if isinstance(field, SpeciesField):
            traits.append(_compute_species_traits(field, scheme.species))
            row_scales.append(SPECIES_ROW_SCALE)
        else:
            traits.append(_compute_bin_traits(field))
            row_scales.append(BIN_ROW_SCALE if field.bin_count else None)
    momentum_starts = scheme.target.get_role_starts(Role.PT, Role.ETA, Role.PHI)
    return InputSpec(
        field_sizes=tuple(len(field) for field in scheme.fields),
        output_field_count=len(scheme.fields) - len(scheme.features),
        row_scales=tuple(row_scales),
        token_traits=torch.from_numpy(np.concatenate(traits, dtype=np.float32)),
        flavour_field=scheme.fields.index(scheme.flavour),
        root_pt_field=scheme.fields.index(scheme.root_pt),
        link_field=scheme.fields.index(scheme.link) if scheme.link else None,
        momentum_fields=tuple(get_token_fields(scheme)[momentum_starts].tolist()),
        has_multi_token_steps=not get_token_table(scheme)["ends_step"].all(),
        node_feature_count=count_columns(NODE_FEATURES),
        step_feature_count=count_columns(STEP_FEATURES),
        leaf_feature_count=count_columns(LEAF_FEATURES),
        pair_feature_count=count_columns(PAIR_FEATURES),
        tau_mode_count=len(MODES),
        origin_count=len(ORIGINS),
    )

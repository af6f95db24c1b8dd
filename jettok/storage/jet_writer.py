"""`write_jets`: jets in memory to a shard directory."""

import hashlib
import os
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import awkward as ak
import numpy as np

from jettok.arguments import require_type
from jettok.cut_flow import KEPT, CutFlow
from jettok.errors import JettokError
from jettok.jets.builder import READY_MADE
from jettok.jets.definition import DEFINITION_COLUMNS, JetDefinition
from jettok.progress import show_progress
from jettok.storage.directory import write_shard_directory
from jettok.storage.sources import Batches, split_jets
from jettok.tokenization.inputs import to_jet_array
from jettok.trees.vectors import remove_vector_behavior

JETS_PER_SHARD = 2**14
REQUIRED_FIELDS = ("reco", "truth", "flavour", "file", "entry", "weight", *DEFINITION_COLUMNS)
# The fields that users set, with the accepted kinds of dtype, the stored dtype and a description.
USER_FIELDS = {"label": ("biu", np.int64, "an integer"), "weight": ("iuf", np.float64, "a number")}


def _normalize_jets(jets: Any) -> ak.Array:
    """Return plain records in one dimension, with the dtypes of a shard."""
    if isinstance(jets, ak.Array):
        jets = remove_vector_behavior(jets)
        while jets.ndim > 1:
            jets = ak.flatten(jets)
        jets = ak.drop_none(jets, axis=0)
    jets, _ = to_jet_array(jets)
    if not len(jets):
        raise JettokError("jets is empty")
    if missing_fields := [name for name in REQUIRED_FIELDS if name not in jets.fields]:
        raise JettokError(
            f"jets lacks the fields {', '.join(missing_fields)}, which read_jets and jets_from_arrays give"
        )
    for name, (kinds, dtype, description) in USER_FIELDS.items():
        if name in jets.fields:
            values = ak.to_numpy(jets[name]) if jets[name].ndim == 1 else None
            if values is None or values.dtype.kind not in kinds or np.ma.is_masked(values):
                raise JettokError(f"`{name}` must hold {description} for each jet, not {jets[name].type.content}")
            jets = ak.with_field(jets, np.asarray(values, dtype), name)
    return jets


def _find_definition(jets: ak.Array) -> tuple[JetDefinition, bool]:
    """Return the jets' common definition, and whether some are ready-made, so that their radius is unknown."""
    radii, min_pts, exponents = (np.unique(np.asarray(jets[name], np.float64)) for name in DEFINITION_COLUMNS)
    for name, values in (("radius", radii[~np.isnan(radii)]), ("exponent", exponents)):
        if len(values) > 1:
            raise JettokError(f"the jets differ in {name} ({values[0]:g} and {values[1]:g}); write them separately")
    if np.isnan(radii).any():
        return JetDefinition(algorithm=float(exponents[0])), True
    return JetDefinition(float(radii[0]), float(np.nan_to_num(min_pts[0])), float(exponents[0])), False


def _compute_digest(jets: ak.Array) -> str:
    digest = hashlib.sha256(str(jets.type).encode())
    for buffer in ak.to_buffers(ak.to_packed(jets))[2].values():
        digest.update(np.ascontiguousarray(buffer).view(np.uint8))
    return digest.hexdigest()


def _yield_batch(jets: ak.Array, is_ready_made: bool) -> Batches:
    cut_flow = CutFlow({READY_MADE: len(jets)} if is_ready_made else {})
    cut_flow.add("jets", KEPT, len(jets))
    yield ak.to_packed(jets), cut_flow


def write_jets(jets: Any, directory: str | Path) -> None:
    """Write jets as shards, for `train`, `predict`, `evaluate` and `load_jets`. The same call resumes.

    Args:
        jets: Those of `read_jets` or `jets_from_arrays`, in any selection and grouped by event or not. All fields are
            stored, such as an integer `label`, a `weight` or a feature that was added with `ak.with_field`.
        directory: A new or empty directory.
    """
    require_type("directory", directory, str, os.PathLike)
    jets = _normalize_jets(jets)
    definition, is_ready_made = _find_definition(jets)
    source_by_key = {
        f"{index} {definition} {_compute_digest(batch)}": partial(_yield_batch, batch, is_ready_made)
        for index, batch in enumerate(split_jets(jets, JETS_PER_SHARD))
    }
    settings = {"jets": asdict(definition), "content": hashlib.sha256("".join(source_by_key).encode()).hexdigest()}
    with show_progress("writing") as bar:
        write_shard_directory(Path(directory).expanduser(), source_by_key, settings, progress=bar.set_count, workers=1)

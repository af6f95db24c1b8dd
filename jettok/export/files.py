"""Writes a tagger as an ONNX file or a `torch.export` program."""

import copy
import json
import logging
import warnings
from pathlib import Path
from typing import Any

import torch

from jettok import __version__
from jettok.arguments import require_choice
from jettok.errors import JettokError
from jettok.export.tagger import PaddedTagger
from jettok.export.tokens import get_input_columns
from jettok.inference.checkpoint import load_checkpoint, unwrap_model
from jettok.inference.classifier import get_output_names
from jettok.inference.tagging import PROBABILITY_COLUMNS
from jettok.jets.definition import JetDefinition
from jettok.modeling.features.direct_labels import ORIGINS
from jettok.storage.atomic import write_atomically
from jettok.tokenization.scheme import MAX_CONSTITUENTS
from jettok.trees.taus import MODES

EXPORT_FORMAT = 1
METADATA_KEY = "jettok"
SUFFIXES = (".onnx", ".pt2")
DYNAMIC_AXES = {
    "constituents": {0: "jets", 1: "constituents"},
    "merges": {0: "jets", 1: "constituents"},
    "jet_features": {0: "jets"},
}


def describe_tagger(tagger: PaddedTagger, detector: str | None) -> dict[str, Any]:
    """The metadata: the names along the last axis of each input and output, and the units."""
    config = tagger.model.config
    outputs = {"flavours": list(PROBABILITY_COLUMNS.values()), "truth_pt": ["truth_pt", "truth_pt_err"]}
    if tagger.is_classifier:
        outputs = {"outputs": get_output_names(config)}
    if tagger.has_direct_heads:
        outputs |= {
            "visible_pt": ["visible_pt", "visible_pt_err"],
            "tau_modes": list(MODES),
            "origins": [f"p_{name}" for name in ORIGINS],
            "same_vertex": [],
        }
    return {
        "format": EXPORT_FORMAT,
        "version": __version__,
        "inputs": get_input_columns(tagger.scheme),
        "outputs": outputs,
        "units": {"momentum": "GeV", "angle": "rad", "length": "mm"},
        "clustering_exponent": JetDefinition(**config.jet_definition or {}).exponent,
        "jet_definition": config.jet_definition,
        "detector": detector,
        "max_constituents": MAX_CONSTITUENTS,
    }


def _get_condition_id(config: Any, detector: str | None) -> int | None:
    if detector is None:
        return None
    detectors = (config.trained_on or {}).get("detectors")
    if not detectors:
        raise JettokError(f"detector is {detector!r}, but the model was trained without detector names")
    require_choice("detector", detector, detectors)
    return int(config.token_scheme.condition_ids[detector])


def _trace_tagger(tagger: PaddedTagger) -> torch.export.ExportedProgram:
    columns = get_input_columns(tagger.scheme)
    examples = {
        "constituents": torch.ones(3, 5, len(columns["constituents"])),
        "merges": torch.tensor([[0, 1], [2, 3], [5, 6], [4, 7], [0, 0]]).repeat(3, 1, 1),
        "jet_features": torch.ones(3, len(tagger.scheme.jet_features)),
    }
    shapes = tuple(dict.fromkeys(DYNAMIC_AXES[name], torch.export.Dim.DYNAMIC) for name in columns)
    return torch.export.export(tagger, tuple(examples[name] for name in columns), dynamic_shapes=shapes)


def _save_onnx(program: torch.export.ExportedProgram, metadata: dict[str, Any], path: Path) -> None:
    shapes = tuple(DYNAMIC_AXES[name] for name in metadata["inputs"])
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists the optional packages that are absent
    with warnings.catch_warnings(action="ignore"):  # about torch's internals
        converted = torch.onnx.export(
            program, output_names=list(metadata["outputs"]), dynamic_shapes=shapes, verbose=False
        )
    assert converted is not None
    for node in converted.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with local paths
    converted.model.metadata_props[METADATA_KEY] = json.dumps(metadata)
    converted.save(path, external_data=False)


def export_tagger(model: Any, out: str | Path, detector: str | None = None) -> dict[str, Any]:
    """Write a graph that gives a model's predictions other than trees, and return its metadata.

    Args:
        model: A translator or a classifier; or a checkpoint directory, a Hub name or "shipped".
        out: The file to write. Its suffix selects ONNX (.onnx) or `torch.export` (.pt2).
        detector: The detector that the graph assumes, if the model was trained with detector names.
    """
    path = Path(out)
    if path.suffix not in SUFFIXES:
        raise JettokError(f"out must end in {' or '.join(SUFFIXES)}, not {str(out)!r}")
    model = copy.deepcopy(unwrap_model(model)) if isinstance(model, torch.nn.Module) else load_checkpoint(model)[0]
    model = model.cpu().float().requires_grad_(False)
    tagger = PaddedTagger(model, _get_condition_id(model.config, detector))
    metadata = describe_tagger(tagger, detector)
    with write_atomically(path) as partial_path:
        program = _trace_tagger(tagger)
        if path.suffix == ".onnx":
            _save_onnx(program, metadata, partial_path)
        else:
            for node in program.graph.nodes:
                node.meta.pop("stack_trace", None)  # it has local paths
            with partial_path.open("wb") as file:
                torch.export.save(program, file, extra_files={METADATA_KEY: json.dumps(metadata)})
    return metadata

"""`Predictor`: jets to prediction rows, one for each jet and in the same order."""

from dataclasses import fields, replace
from typing import Any

import awkward as ak
import numpy as np

from jettok.errors import JettokError
from jettok.inference.checkpoint import unwrap_model
from jettok.inference.classifier import predict_classes
from jettok.inference.columns import Prediction, insert_nulls, is_predicted_column
from jettok.inference.inputs import DETECTOR_COLUMN, AnnotatedSource, identify_detector, recluster_for_model
from jettok.inference.settings import Decoding
from jettok.inference.status import FILE_COLUMNS, add_file_statistics, find_jets_outside_training, format_statuses
from jettok.inference.translator import Translator, resolve_decoding
from jettok.jagged import Jagged
from jettok.jets.definition import JetDefinition
from jettok.physics.kinematics import compute_mass, to_p4_columns, to_pt_eta_phi
from jettok.readers.base import ReadOptions
from jettok.readers.formats import Paths
from jettok.storage.shard_builder import make_min_pt_error, open_sources
from jettok.storage.sources import FileSpan, StoredJets, split_jets
from jettok.task_name import TaskName
from jettok.tokenization.codec import prepend_conditions
from jettok.tokenization.inputs import encode_sources, extract_trees
from jettok.tokenization.scheme import MAX_CONSTITUENTS
from jettok.trees.schema import RECO_DTYPES
from jettok.trees.traversal import get_leaf_mask, get_root_p4

TREES_PER_BATCH = 2**13  # under a minute on one core, for typical jets


def _get_input_columns(jets: ak.Array) -> dict[str, ak.Array]:
    """The fields of `jets`, without those of an earlier prediction, which the new one might replace only in part."""
    names = [name for name in jets.fields if name not in FILE_COLUMNS]
    if "status" in names:
        names = [name for name in names if not is_predicted_column(name)]
    return {name: jets[name] for name in names}


def _compute_kinematics(reco: Jagged) -> dict[str, np.ndarray]:
    p4 = get_root_p4(reco)
    pt, eta, phi = to_pt_eta_phi(p4)
    return {"pt": pt, "eta": eta, "phi": phi, "mass": compute_mass(p4), **to_p4_columns(p4)}


class Predictor:
    """Runs a translator or a classifier on jets. docs/prediction.md lists the columns of the result.

    Args:
        model: The model, with or without a PEFT wrapper.
        decoding: How a translator chooses its trees.
        radius, min_pt: For finding jets in events, in place of the values that the model records.
    """

    def __init__(
        self, model: Any, decoding: Decoding, radius: float | None = None, min_pt: float | None = None
    ) -> None:
        self.model = unwrap_model(model).eval()
        config = self.model.config
        if config.task == TaskName.PRETRAIN:
            raise JettokError(
                f"the model {config.name_or_path!r} is only pre-trained: give it to `jettok train --init`, "
                "or to JetGenerator"
            )
        self.decoding = decoding = resolve_decoding(self.model, decoding)
        self.scheme = config.token_scheme
        self.feature_names = [feature.name for feature in self.scheme.features]
        self.overrides = {name: value for name, value in (("radius", radius), ("min_pt", min_pt)) if value is not None}
        self.definition = JetDefinition(**(config.jet_definition or {}) | self.overrides)
        self.is_classifier = config.task == TaskName.CLASSIFY
        trained_detectors = (config.trained_on or {}).get("detectors", ())
        self.detector_ids = {name: id_ for name, id_ in self.scheme.condition_ids.items() if name in trained_detectors}
        self.has_pull_width = bool((config.trained_on or {}).get("pull_width"))
        generates_trees = not (self.is_classifier or decoding.tags_only)
        trees_per_jet = max(decoding.sample_count, decoding.beams or 0, 2) if generates_trees else 1
        self.batch_size = TREES_PER_BATCH // trees_per_jet

    def refuse_overrides(self, input_name: str) -> None:
        """For inputs whose jets have been found already, and would silently ignore `radius` and `min_pt`."""
        if self.overrides:
            settings = " and ".join(f"{name}={value}" for name, value in self.overrides.items())
            raise JettokError(f"{settings} can apply only to files of events, but {input_name} holds ready-made jets")

    def open_sources(self, paths: Paths, options: ReadOptions) -> list[AnnotatedSource]:
        """Open input files and shards, with the model's features. Jets in events are found with `self.definition`."""
        if options.jet_collection and "min_pt" in self.overrides:
            raise make_min_pt_error(self.overrides["min_pt"], options.jet_collection)
        options = replace(options, features=(*options.features, *self.feature_names))
        sources = open_sources(paths, self.definition, options)
        stored_definition = self.model.config.jet_definition
        finds_jets = any(isinstance(source, FileSpan) and source.jet_definition for source in sources)
        for source in sources:
            if isinstance(source, StoredJets):
                self.refuse_overrides(f"the shard {source.shard.path}")
            elif isinstance(source, FileSpan) and source.reader.row_is_jet:
                self.refuse_overrides(source.reader.name)
        if finds_jets and stored_definition and "radius" not in stored_definition | self.overrides:
            raise JettokError(
                f"the model {self.model.name_or_path!r} was trained on ready-made jets, so it has no radius for "
                "finding jets in events: pass --radius and --min-pt"
            )
        return [
            AnnotatedSource(
                source, identify_detector(source, options) if self.detector_ids else None, self.has_pull_width
            )
            for source in sources
        ]

    def __call__(self, jets: ak.Array, definition: JetDefinition | None = None) -> ak.Array:
        """Return the fields of `jets` together with the predicted columns.

        Args:
            jets: Jet records. A string field `detector` conditions a model that was trained with that name.
            definition: How the jets were clustered, for jets without the fields `radius` and `exponent`.
        """
        if not len(jets) and not jets.fields:
            raise JettokError(f"there are no jets to predict: jets has the type {jets.type}")
        if definition and "radius" not in jets.fields:
            for name, column in definition.to_columns(len(jets)).items():
                jets = ak.with_field(jets, column, name)
        jets = add_file_statistics(jets, self.has_pull_width)
        rows = [self._predict_batch(batch) for batch in split_jets(jets, self.batch_size)]
        return ak.concatenate(rows) if len(rows) > 1 else rows[0]

    def _predict_batch(self, jets: ak.Array) -> ak.Array:
        reco = Jagged.from_awkward(jets["reco"], RECO_DTYPES)
        constituent_counts = reco.count(get_leaf_mask(reco))
        status_masks = {
            "no constituents": constituent_counts == 0,
            f"over {MAX_CONSTITUENTS} constituents": constituent_counts > MAX_CONSTITUENTS,
        }
        is_usable = ~np.any(list(status_masks.values()), axis=0)
        status_masks |= find_jets_outside_training(jets, reco, self.model.config)

        jets = recluster_for_model(jets, self.model.config)
        prediction = self._run_model(jets[is_usable])
        for reason, mask in prediction.status_masks.items():
            status_masks[reason] = np.zeros(len(jets), bool)
            status_masks[reason][is_usable] = mask
        columns = _get_input_columns(jets) | _compute_kinematics(reco)
        if shared_names := columns.keys() & prediction.columns.keys():
            raise JettokError(
                f"the jets have a field {min(shared_names)!r}, which the prediction would replace; omit it"
            )
        columns |= {name: insert_nulls(values, is_usable) for name, values in prediction.columns.items()}
        return ak.zip(columns | {"status": format_statuses(status_masks)}, depth_limit=1)

    def _run_model(self, jets: ak.Array) -> Prediction:
        sources = encode_sources(self.scheme, jets)
        if self.detector_ids and DETECTOR_COLUMN in jets.fields:
            condition_ids = [self.detector_ids.get(name, 0) for name in jets[DETECTOR_COLUMN].tolist()]
            sources = prepend_conditions(sources, np.array(condition_ids, np.int64)[:, None])
        if self.is_classifier:
            return predict_classes(self.model, sources)
        translator = Translator(self.model, self.decoding)
        predict = translator.predict_tags if self.decoding.tags_only else translator.predict_trees
        return predict(sources, extract_trees(jets, "reco"))


def create_predictor(model: Any, options: dict[str, Any]) -> tuple[Predictor, ReadOptions]:
    """Split the keyword arguments of a public function. `seed` belongs to both results."""
    options = {"beams" if name == "num_beams" else name: value for name, value in options.items()}
    overrides = {name: options.pop(name, None) for name in ("radius", "min_pt")}
    decoding_names = {field.name for field in fields(Decoding)}
    read_names = {field.name for field in fields(ReadOptions)}
    if unknown_names := options.keys() - decoding_names - read_names:
        raise JettokError(f"prediction has no option {min(unknown_names)}; model.generate takes more than it does")
    decoding = Decoding(**{name: options[name] for name in options.keys() & decoding_names})
    read_options = ReadOptions(**{name: options[name] for name in options.keys() & read_names})
    return Predictor(model, decoding, **overrides), read_options

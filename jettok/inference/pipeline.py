"""`pipeline("jet-to-tree")`.

This module is imported together with transformers' pipelines, so it imports the rest of jettok only when it is used.
"""

import os
from itertools import chain
from typing import TYPE_CHECKING, Any

import awkward as ak
from transformers import PreTrainedConfig
from transformers.pipelines.base import Pipeline

from jettok.errors import JettokError

if TYPE_CHECKING:
    from jettok.inference.predictor import Predictor
    from jettok.readers.base import ReadOptions

PIPELINE_TASK = "jet-to-tree"
CONSTITUENT_OPTIONS = ("units", "convention", "features", "candidate")  # of `jets_from_arrays`
FILE_OPTIONS = ("jet_collection", "label_branch", "keep_branches", "max_events", "cut", "resonances")


class AnyJetModel:
    """Loads a translator or a classifier, as its config says. An Auto class would give the other kind a new head."""

    @staticmethod
    def from_pretrained(name: str, **options: Any) -> Any:
        from jettok.inference.checkpoint import load_complete_model

        # For a PEFT adapter's directory, which has no config.json, `pipeline` passes the base model's config.
        config = options.get("config")
        task = config.task if config else PreTrainedConfig.get_config_dict(name, **options)[0].get("task")
        return load_complete_model(name, task, **options)


def _read_batches(paths: Any, predictor: "Predictor", read_options: "ReadOptions") -> list[ak.Array]:
    from jettok.progress import map_with_progress
    from jettok.storage.sources import merge_batches

    sources = predictor.open_sources(paths, read_options)
    batches = map_with_progress(lambda source: list(merge_batches(source())), sources, "reading")
    return [jets for jets, _ in chain.from_iterable(batches)]


def _annotate_jets(jets: ak.Array, predictor: "Predictor", read_options: "ReadOptions") -> ak.Array:
    """What `Predictor.open_sources` does for files, for jets in memory."""
    from jettok.inference.inputs import add_detector, get_declared_detector
    from jettok.inference.status import add_file_statistics

    if not len(jets) and not jets.fields:
        raise JettokError(f"there are no jets to predict: inputs has the type {jets.type}")
    predictor.refuse_overrides("the input")
    for name in FILE_OPTIONS:
        if value := getattr(read_options, name):
            raise JettokError(f"{name}={value!r} applies only to files; select from arrays before or after the call")
    if predictor.detector_ids and (detector := get_declared_detector(read_options.detector)):
        jets = add_detector(jets, detector)
    return add_file_statistics(jets, predictor.has_pull_width)


def _predict_batches(batches: list[ak.Array], predictor: "Predictor") -> ak.Array:
    from jettok.progress import map_with_progress
    from jettok.storage.sources import split_jets

    batches = [batch for jets in batches for batch in split_jets(jets, predictor.batch_size)]
    return ak.concatenate(map_with_progress(predictor, batches, "predicting"))


def _predict_jets(jets: ak.Array, predictor: "Predictor", read_options: "ReadOptions") -> ak.Array:
    """Return rows in the shape of `jets`, which is (jets,) or (events, jets). A missing jet gives a missing row."""
    from jettok.inference.columns import insert_nulls
    from jettok.readers.event_axis import EventAxis

    if jets.ndim == 2:
        event_axis = EventAxis.from_array(jets)
        return event_axis.unflatten(_predict_jets(event_axis.flatten(jets), predictor, read_options))
    if jets.layout.is_option:
        rows = _predict_jets(ak.drop_none(jets, axis=0), predictor, read_options)
        return insert_nulls(rows, ~ak.to_numpy(ak.is_none(jets)))
    return _predict_batches([_annotate_jets(jets, predictor, read_options)], predictor)


class JetToTreePipeline(Pipeline):
    """Takes jets, or the files that `jettok predict` takes, and returns that command's rows as an awkward array.

    Jets of shape (events, jets) and constituents of shape (events, jets, constituents) give rows of shape (events,
    jets). For constituents, it takes the options `units`, `convention`, `features` and `candidate` of
    `jets_from_arrays`.

    It chooses its own batch size. Its options are `num_beams`, `samples`, `tags_only`, `adjust_masses`, `seed` and
    `detector`, and for files those of `read_jets` except `algorithm` and `quiet`.
    """

    _load_tokenizer: Any = None  # optional: the model's config defines the tokens
    _load_processor = _load_image_processor = _load_feature_extractor = _load_video_processor = False  # type: ignore[assignment]

    def _sanitize_parameters(self, **options: Any) -> tuple[dict[str, Any], ...]:
        options.pop("local_files_only", None)  # `pipeline` passes it on after loading
        return {}, {"beams" if name == "num_beams" else name: value for name, value in options.items()}, {}

    def __call__(self, inputs: Any, batch_size: int | None = None, **options: Any) -> ak.Array | ak.Record:  # type: ignore[override]
        _, call_options, _ = self._sanitize_parameters(**options)
        return self.postprocess(self._forward(self.preprocess(inputs), **self._forward_params | call_options))

    def preprocess(self, input_: Any, **_: Any) -> dict[str, Any]:
        from jettok.tokenization.inputs import to_jet_array

        first_item = input_[0] if isinstance(input_, list | tuple) and input_ else input_
        if isinstance(first_item, str | os.PathLike):
            return {"paths": input_}
        if isinstance(input_, ak.Array) and "reco" in input_.fields and input_.ndim == 2:
            return {"jets": input_}
        # With two dimensions, the constituents of jets could not be told from the jets or the candidates of events.
        if isinstance(input_, ak.Array) and "reco" not in input_.fields and input_.fields and input_.ndim == 3:
            return {"constituents": input_}
        feature_names = [feature.name for feature in self.model.config.token_scheme.features]
        jets, is_single = to_jet_array(input_, feature_names=feature_names)
        return {"jets": jets, "is_single": is_single}

    def _forward(self, input_tensors: dict[str, Any], **options: Any) -> Any:
        from jettok.inference.predictor import create_predictor
        from jettok.storage.array_jets import jets_from_arrays

        jets = input_tensors.get("jets")
        if "constituents" in input_tensors:
            array_options = {name: options.pop(name) for name in CONSTITUENT_OPTIONS if name in options}
            jets = jets_from_arrays(input_tensors["constituents"], **array_options)
        elif jets is not None and (name := next((name for name in CONSTITUENT_OPTIONS if name in options), None)):
            raise JettokError(f"{name} applies to files and to arrays of constituents, but the input holds jets")
        predictor, read_options = create_predictor(self.model, options)
        if jets is None:
            rows = _predict_batches(_read_batches(input_tensors["paths"], predictor, read_options), predictor)
        else:
            rows = _predict_jets(jets, predictor, read_options)
        return {"rows": rows, "is_single": input_tensors.get("is_single", False)}

    def postprocess(self, model_outputs: Any, **_: Any) -> ak.Array | ak.Record:
        from jettok.trees.vectors import attach_vector_behavior

        rows = attach_vector_behavior(model_outputs["rows"])
        return rows[0] if model_outputs["is_single"] else rows

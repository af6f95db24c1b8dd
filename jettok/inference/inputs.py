"""Adds to the jets of an input what a prediction needs to know about that input: its detector and its statistics."""

from dataclasses import dataclass
from typing import Any

import awkward as ak
import numpy as np

from jettok.inference.status import add_file_statistics
from jettok.jets.builder import recluster
from jettok.jets.definition import JetDefinition
from jettok.readers.base import ReadOptions
from jettok.readers.hepmc import HepMCReader
from jettok.simulation.profiles import DETECTOR_ALIASES, PROFILE_NAMES
from jettok.storage.sources import Batches, EventBatches, FileSpan, InputSource, StoredJets

DETECTOR_COLUMN = "detector"
UNKNOWN_DETECTOR = ""
NAMED_DETECTORS = (*PROFILE_NAMES, "particle")
REFERENCE_CARD_DETECTOR = "cms"


def get_declared_detector(detector: Any) -> str:
    """The detector that a `--detector` value declares for reconstructed input. Its default declares none."""
    return detector if detector in NAMED_DETECTORS else UNKNOWN_DETECTOR


def _get_simulated_detector(detector: Any) -> str:
    """The detector that jettok simulates for a `--detector` value. A user's parameters and "random" have no name."""
    return get_declared_detector(DETECTOR_ALIASES.get(str(detector), detector))


def _get_stored_detector(shard_settings: dict[str, Any]) -> str:
    if (simulation := shard_settings.get("simulate")) is None:
        return get_declared_detector(shard_settings.get("convert", {}).get("detector"))
    if simulation["detector"] == "delphes" and not simulation["card"]:
        return REFERENCE_CARD_DETECTOR
    return _get_simulated_detector(simulation["detector"])


def identify_detector(source: InputSource, options: ReadOptions) -> str:
    """One of `NAMED_DETECTORS`, or `UNKNOWN_DETECTOR`. A shard's own settings take precedence over `options`."""
    if isinstance(source, FileSpan) and isinstance(source.reader, HepMCReader):
        return _get_simulated_detector(options.detector)
    stored_detector = _get_stored_detector(source.shard.settings) if isinstance(source, StoredJets) else None
    return stored_detector or get_declared_detector(options.detector)


def add_detector(jets: ak.Array, detector: str) -> ak.Array:
    """Set the string field `detector` of all `jets`."""
    return ak.with_field(jets, ak.to_packed(ak.Array([detector])[np.zeros(len(jets), np.int64)]), DETECTOR_COLUMN)


@dataclass(frozen=True)
class AnnotatedSource:
    """A source whose jets have the extra fields that `Predictor` reads.

    Args:
        detector: The value of the field `detector`, or None to omit that field.
        with_pull_width: As for `add_file_statistics`.
    """

    source: InputSource
    detector: str | None
    with_pull_width: bool

    @property
    def jet_definition(self) -> JetDefinition | None:
        return self.source.jet_definition

    def _annotate_jets(self, jets: ak.Array) -> ak.Array:
        jets = add_file_statistics(jets, self.with_pull_width)
        return jets if self.detector is None else add_detector(jets, self.detector)

    def __call__(self) -> Batches:
        for jets, cut_flow in self.source():
            yield self._annotate_jets(jets), cut_flow

    def read_batches(self) -> EventBatches:
        """As `FileSpan.read_batches`, which also describes the events."""
        assert isinstance(self.source, FileSpan)
        for events, jets, cut_flow in self.source.read_batches():
            yield events, self._annotate_jets(jets), cut_flow


def recluster_for_model(jets: ak.Array, config: Any) -> ak.Array:
    """The jets with the clustering algorithm of the model's training jets, if `config` records one."""
    if not config.jet_definition:
        return jets
    exponent = JetDefinition(**config.jet_definition).exponent
    return jets if "exponent" in jets.fields and ak.all(jets["exponent"] == exponent) else recluster(jets, exponent)

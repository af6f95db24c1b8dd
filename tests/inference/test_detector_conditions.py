"""Which detector the model is told about."""

from types import SimpleNamespace

import pytest
from conftest import create_random_model
from transformers import pipeline
from writers import generate_pythia_events, write_hepmc

from jettok.inference import translator
from jettok.inference.inputs import identify_detector
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.readers.base import ReadOptions
from jettok.storage.sources import StoredJets


@pytest.fixture
def get_conditions(compact, monkeypatch):
    """Run the pipeline, and return the condition that starts each jet's source sequence, or None."""
    names = {token_id: name for name, token_id in compact.token_scheme.condition_ids.items()}
    compute_tags_in_batches = translator.compute_tags_in_batches
    conditions = []

    def record_conditions(model, sources):
        conditions.extend(names.get(token_id) for token_id in sources["id"][sources.starts])
        return compute_tags_in_batches(model, sources)

    def run_pipeline(inputs, trained_detectors=("cms", "atlas"), **options):
        model = create_random_model(compact)
        model.config.trained_on = {"detectors": list(trained_detectors)}
        conditions.clear()
        pipeline("jet-to-tree", model=model)(inputs, tags_only=True, **options)
        return set(conditions)

    monkeypatch.setattr(translator, "compute_tags_in_batches", record_conditions)
    return run_pipeline


def test_the_option_names_the_detector_of_files_and_arrays(get_conditions, delphes_file, jets):
    for inputs in (delphes_file, jets[:2]):
        assert get_conditions(inputs) == {None}
        assert get_conditions(inputs, detector="atlas") == {"atlas"}
        assert get_conditions(inputs, detector="fcc-ee") == {None}
        assert get_conditions(inputs, trained_detectors=(), detector="atlas") == {None}


def test_simulated_input_has_a_known_detector(get_conditions, shards, delphes_file, tmp_path):
    assert get_conditions([min(shards.glob("*.parquet")), delphes_file]) == {"cms", None}
    write_hepmc(tmp_path / "events.hepmc3", generate_pythia_events("bb", 3))
    assert get_conditions(tmp_path / "events.hepmc3") == {"cms"}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"simulate": {"detector": "builtin", "card": None}}, "cms"),
        ({"simulate": {"detector": "none", "card": None}}, "particle"),
        ({"simulate": {"detector": "fcc-ee", "card": None}}, "fcc-ee"),
        ({"simulate": {"detector": "delphes", "card": None}}, "cms"),
        ({"simulate": {"detector": "delphes", "card": "mine.tcl"}}, ""),
        ({"simulate": {"detector": "random", "card": None}}, ""),
        ({"simulate": {"detector": {"field": 2.0}, "card": None}}, ""),
        ({"convert": {"detector": "builtin"}}, ""),
        ({"convert": {"detector": "cms"}}, "cms"),
    ],
)
def test_shard_settings_take_precedence_over_the_option(settings, expected):
    source = StoredJets(SimpleNamespace(settings=settings), with_label=False, skip_bad=False)
    assert identify_detector(source, ReadOptions()) == expected
    assert identify_detector(source, ReadOptions(detector="atlas")) == (expected or "atlas")


def test_a_condition_changes_the_prediction_and_stays_in_the_row(compact, delphes_file):
    model = create_random_model(compact)
    model.config.trained_on = {"detectors": ["atlas"]}
    model.generation_config.max_length = 40
    predictor = Predictor(model, Decoding(samples=1))
    unknown, atlas = (
        predictor(next(predictor.open_sources(delphes_file, options)[0]())[0][:2])
        for options in (ReadOptions(), ReadOptions(detector="atlas"))
    )
    assert unknown.detector.tolist() + atlas.detector.tolist() == ["", "", "atlas", "atlas"]
    assert predictor(atlas).p_b.tolist() == atlas.p_b.tolist() != unknown.p_b.tolist()

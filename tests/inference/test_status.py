"""The jets that `status` marks as outside the training data."""

import awkward as ak
import numpy as np
import pytest
from conftest import create_random_model
from transformers import pipeline

import jettok
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding
from jettok.readers.base import ReadOptions
from jettok.storage.coverage import measure_jets


def create_predictor(tokenizer, **trained_on):
    model = create_random_model(tokenizer)
    model.config.jet_definition = {"radius": 0.4, "min_pt": 20.0, "algorithm": "ca"}
    model.config.trained_on = trained_on
    return Predictor(model, Decoding(tags_only=True))


def get_radius_flags(rows):
    return ["radius outside training" in status for status in rows.status.tolist()]


def create_ready_made_jets(distances, outer_pt=2.0):
    """Jets of a 500 GeV core and one constituent at each of `distances` from it."""
    array = np.array([[[500, 0, 0], [outer_pt, 0, distance]] for distance in distances])
    return jettok.jets_from_arrays(array, columns="pt,eta,phi")


def test_the_radius_survives_concatenation(compact, delphes_file):
    jets = ak.concatenate([jettok.read_jets(delphes_file, radius, quiet=True)[:2] for radius in (0.4, 0.3, 0.8)])
    assert get_radius_flags(create_predictor(compact)(jets)) == [False] * 2 + [True] * 4
    assert get_radius_flags(create_predictor(compact, radii=[0.4, 0.8])(jets)) == [False] * 2 + [True] * 2 + [False] * 2


def test_one_wide_constituent_marks_only_its_jet(compact):
    predictor = create_predictor(compact)
    assert get_radius_flags(predictor(create_ready_made_jets([0.1, 0.3, 0.39, 0.5, 0.2, 0.7]))) == [False] * 5 + [True]
    assert get_radius_flags(predictor(create_ready_made_jets([0.7], outer_pt=0.5))) == [False]


def test_wide_jets_mark_the_narrow_jets_of_their_file_in_any_batch(compact):
    wide_jets = create_ready_made_jets([0.7, 0.75, 0.6, 0.1])
    predictor = create_predictor(compact)
    predictor.batch_size = 3
    other_file = ak.with_field(create_ready_made_jets([0.1]), ["other.root"], "file")
    assert get_radius_flags(predictor(ak.concatenate([wide_jets, other_file]))) == [True] * 4 + [False]
    assert get_radius_flags(create_predictor(compact, radii=[0.4, 0.8])(wide_jets)) == [False] * 4


def test_every_large_radius_jetclass_jet_is_marked(compact, real_files):
    predictor = create_predictor(compact)
    (source,) = predictor.open_sources(real_files / "jetclass/JetClassII_example.root", ReadOptions())
    ((jets, _),) = source()
    narrowest = np.argmin(ak.num(jets.reco))
    assert get_radius_flags(predictor(jets)) == [True] * 100
    assert get_radius_flags(predictor(jets[[narrowest]])) == [True]


@pytest.mark.parametrize(
    ("trained_on", "reason"),
    [
        ({"least_pt": 600}, "pT"),
        ({"most_pt": 400}, "pT"),
        ({"most_eta": 1.0}, "eta"),
        ({"most_constituents": 1}, "size"),
    ],
)
def test_kinematic_ranges(compact, trained_on, reason):
    jets = jettok.jets_from_arrays(np.array([[[250, -1.5, 0], [250, -1.5, 0.1]]]), columns="pt,eta,phi")
    assert "outside" not in create_predictor(compact)(jets).status[0]
    assert create_predictor(compact, **trained_on)(jets).status[0].startswith(f"{reason} outside training")


@pytest.mark.parametrize(("error_scale", "is_marked"), [(1, False), (0.75, False), (0.1, True), (10, True)])
def test_wrong_impact_parameter_errors_mark_their_file(compact, jets, error_scale, is_marked):
    jets = ak.with_field(jets, ["a.root"] * len(jets), "file")
    predictor = create_predictor(compact, pull_width=measure_jets(jets)[1].estimate_pull_width())
    scaled = ak.with_field(jets, jets.reco.d0_err * np.float32(error_scale), ["reco", "d0_err"])
    rows = predictor(ak.concatenate([jets, ak.with_field(scaled, ["b.root"] * len(jets), "file")]))
    is_flagged = ["track pulls" in status for status in rows.status.tolist()]
    assert is_flagged == [False] * len(jets) + [is_marked] * len(jets)


def test_pulls_are_not_computed_for_a_model_without_a_pull_width(compact, delphes_file, monkeypatch):
    monkeypatch.setattr("jettok.inference.status.compute_pulls", None)
    (source,) = create_predictor(compact).open_sources(delphes_file, ReadOptions())
    ((jets, _),) = source()
    assert np.isnan(jets["_file_pull_width"].to_numpy()).all()


@pytest.mark.parametrize("flavour", [1, 5])
def test_the_pull_width_of_a_gaussian_tracker_is_near_one_for_any_flavour(jets, flavour):
    assert measure_jets(jets[jets.flavour == flavour])[1].estimate_pull_width() == pytest.approx(1, abs=0.35)


def test_radius_and_min_pt_replace_the_models(run, delphes_file, shards):
    options = ["--tags-only", "--radius", 0.6, "--min-pt", 30]
    run("predict", delphes_file, "--out", "rows.parquet", *options)
    rows = ak.from_parquet("rows.parquet")
    expected = jettok.read_jets(delphes_file, radius=0.6, min_pt=30, quiet=True)
    assert rows.reco.px.tolist() == expected.reco.px.tolist()
    assert all(get_radius_flags(rows))
    predict = pipeline("jet-to-tree", model=jettok.pretrained_path(), tags_only=True, radius=0.6, min_pt=30)
    assert predict(delphes_file).p_b.tolist() == pytest.approx(rows.p_b.tolist())
    for ready_made in (shards, [delphes_file, shards], expected):
        with pytest.raises(jettok.JettokError, match=r"radius=0\.6 and min_pt=30 can apply only to files of events"):
            predict(ready_made)

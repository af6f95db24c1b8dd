"""`pipeline("jet-to-tree")`."""

import awkward as ak
import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import pipeline

import jettok
from jettok.inference.checkpoint import load_checkpoint
from jettok.inference.predictor import Predictor
from jettok.inference.settings import Decoding


@pytest.fixture(scope="module")
def translate(checkpoint):
    return pipeline("jet-to-tree", model=str(checkpoint), samples=2, local_files_only=True)


def test_all_kinds_of_input_give_the_rows_of_the_predictor(translate, delphes_file):
    jets = jettok.read_jets(delphes_file)
    expected = Predictor(translate.model, Decoding(samples=2))(jets)
    for inputs in (jets, jets.tolist(), str(delphes_file), [delphes_file]):
        assert translate(inputs).tree.pid.tolist() == expected.tree.pid.tolist()
    assert translate(jets[1]).p_b == pytest.approx(expected.p_b[1], rel=1e-3)
    assert "mass_shift" in expected.tree.fields
    assert "mass_shift" not in translate(jets[:3], num_beams=2, adjust_masses=False).tree.fields


def test_rows_have_vector_behavior(translate, jets):
    rows = translate(jets[:3])
    assert ak.almost_equal(rows.tree.pt, np.hypot(rows.tree.px, rows.tree.py))
    assert ak.max(rows.deltaR(rows.reco[:, 0])) < 1e-4


def test_a_peft_model_predicts_like_its_merged_weights(checkpoint, jets, tmp_path):
    def predict_p_b(model):
        return pipeline("jet-to-tree", model=model)(jets[:3], samples=1).p_b.tolist()

    torch.manual_seed(0)
    model, _ = load_checkpoint(checkpoint)
    base_p_b = predict_p_b(model)
    adapted = get_peft_model(model, LoraConfig(target_modules=["up_proj"], init_lora_weights=False))
    adapted.save_pretrained(tmp_path)
    adapted_p_b = predict_p_b(adapted)
    assert adapted_p_b != pytest.approx(base_p_b, rel=1e-3)
    assert predict_p_b(str(tmp_path)) == pytest.approx(adapted_p_b, rel=1e-3)
    assert predict_p_b(adapted.merge_and_unload()) == pytest.approx(adapted_p_b, rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samples": "4"}, "samples must be .*'4'"),
        ({"samples": 2.5}, "samples must be .*2.5"),
        ({"num_beams": True}, "beams must be .*True"),
        ({"num_beams": 0}, "beams must be from 1 to 512, not 0"),
        ({"seed": None}, "seed must be .*None"),
        ({"tags_only": "no"}, "tags_only must be .*'no'"),
        ({"temperature": 0.5}, "no option temperature"),
    ],
)
def test_a_bad_option_is_named(translate, jets, options, message):
    with pytest.raises(jettok.JettokError, match=message):
        translate(jets[:1], **options)


def test_rows_have_the_shape_of_jets_that_are_grouped_by_event(translate, jets):
    options = {"tags_only": True, "samples": None}
    first, second, third = translate(jets[:3], **options).p_b.tolist()
    events = ak.unflatten(jets[:3], [0, 2, 1, 0])
    assert translate(events, **options).p_b.tolist() == [[], [first, second], [third], []]
    padded_rows = translate(ak.pad_none(events, 1), **options)
    assert padded_rows.p_b.tolist() == [[None], [first, second], [third], [None]]
    assert translate(events[:1], **options).p_b.tolist() == [[]]


def test_constituents_that_are_grouped_by_event_give_rows_with_their_indices(translate, jets):
    constituents = ak.unflatten(jettok.leaves(jets.reco[:3]), [2, 0, 1])
    indices = ak.local_index(constituents) + 100
    rows = translate(constituents, candidate=indices)
    assert rows.jet.tolist() == [[0, 1], [], [0]]
    assert ak.flatten(rows.p_b).tolist() == pytest.approx(translate(jets[:3]).p_b.tolist(), abs=1e-3)
    assert ak.sort(jettok.leaves(rows.reco).candidate).tolist() == indices.tolist()
    assert ak.min(jettok.find_candidates(rows.tree, rows.reco)) >= 100


def test_bad_inputs_are_explained(translate, jets):
    with pytest.raises(jettok.JettokError, match="cut='pt > 30' applies only to files"):
        translate(jets[:3], cut="pt > 30")
    with pytest.raises(jettok.JettokError, match="expected jets with a `reco` field"):
        translate(jettok.leaves(jets.reco[:3]))
    with pytest.raises(jettok.JettokError, match="no jets"):
        translate([])
    for inputs in (None, 3, [1, 2], np.zeros((2, 3)), ["a.root", 3]):
        with pytest.raises(jettok.JettokError):
            translate(inputs)
    with pytest.raises(jettok.JettokError, match=r"model must be .* not str"):
        jettok.JetMetrics("shipped")


def test_jets_refuse_constituent_options_and_fields_that_would_be_replaced(jets):
    predict = pipeline("jet-to-tree", model=jettok.pretrained_path(), tags_only=True)
    with pytest.raises(jettok.JettokError, match="units applies to files"):
        predict(jets[:2], units="MeV")
    with pytest.raises(jettok.JettokError, match="field 'p_b', which the prediction would replace"):
        predict(ak.with_field(jets[:2], 0.5, "p_b"))

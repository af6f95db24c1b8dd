"""Given `features`, the models are tensor code: no graph break, and no value read on the host."""

import pytest
import torch
from accelerate.utils import slice_tensors
from model_batches import compute_gradients, create_model_with_direct_heads, make_packed_batch
from torch.testing import assert_close
from torch.utils._pytree import tree_map

import jettok


def make_classifier_features(tokenizer, jets):
    return jettok.PackingCollator(tokenizer)(jets[["reco"]].tolist())["features"]


def create_classifier():
    config = jettok.JetTreeConfig(hidden_size=32, intermediate_size=64, num_encoder_layers=1, num_hidden_layers=1)
    return jettok.JetTreeForSequenceClassification(config).eval()


def test_collated_features_give_the_loss_and_gradients_of_the_ids(compact, jets):
    model = create_model_with_direct_heads().train()
    batch = make_packed_batch(compact, jets[:8])
    loss = model(features=batch.pop("features")).loss
    expected = model(**batch).loss
    assert_close(loss, expected)
    assert_close(compute_gradients(model, loss), compute_gradients(model, expected), atol=1e-5, rtol=1e-4)


def test_sliced_features_give_way_to_the_ids(compact, jets):
    model = create_model_with_direct_heads().train()
    rows = [jet | {"jet_weights": float(index)} for index, jet in enumerate(jets[:4].tolist())]
    batch = jettok.PackingCollator(compact)(rows)
    sliced = slice_tensors(batch, slice(0, 1))  # as Trainer does to a stream by default
    assert_close(model(**sliced, num_items_in_batch=100).loss, model(**batch, num_items_in_batch=100).loss)
    with pytest.raises(jettok.JettokError, match="dispatch_batches"):
        model(features=sliced["features"])


def test_training_step_runs_on_the_meta_device(compact, jets):
    """Meta tensors have no values, so any read on the host would raise."""
    model = create_model_with_direct_heads().train().to("meta")
    batch = {name: value.to("meta") for name, value in make_packed_batch(compact, jets[:8]).items()}
    model(**batch, num_items_in_batch=100).loss.backward()
    assert all(weight.grad is not None for weight in model.parameters())


def test_training_step_compiles_as_one_graph(compact, jets):
    model = create_model_with_direct_heads(num_encoder_layers=1, num_hidden_layers=1).train()
    batch = make_packed_batch(compact, jets[:8])
    compiled = torch.compile(model, backend="eager", fullgraph=True)
    assert_close(compiled(**batch, num_items_in_batch=100).loss, model(**batch, num_items_in_batch=100).loss)


@pytest.mark.full
def test_inductor_gives_the_eager_logits(compact, jets):
    model = create_classifier()
    compiled = torch.compile(model, fullgraph=True, dynamic=True)
    with torch.no_grad():
        for batch in (jets[:8], jets[8:13]):
            features = make_classifier_features(compact, batch)
            assert_close(compiled(features=features).logits, model(features=features).logits, atol=1e-4, rtol=1e-4)


def test_exported_classifier_serves_other_batch_sizes(compact, jets):
    model = create_classifier()
    example = dict(make_classifier_features(compact, jets[:8]))
    shapes = tree_map(lambda tensor: [torch.export.Dim.AUTO] * tensor.ndim, example)
    program = torch.export.export(model, (), {"features": example}, dynamic_shapes={"features": shapes})
    features = dict(make_classifier_features(compact, jets[20:60]))
    assert_close(program.module()(features=features).logits, model(features=features).logits, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("key", ["input_ids", "labels"])
def test_ids_that_change_after_collation_take_precedence(compact, jets, key):
    model = create_model_with_direct_heads().train()
    batch = make_packed_batch(compact, jets[:4])
    original = model(**batch, num_items_in_batch=1).loss
    field = compact.token_scheme.z
    batch[key] = batch[key] - 5 * ((batch[key] >= field.start + 5) & (batch[key] < field.stop))
    loss = model(**batch, num_items_in_batch=1).loss
    assert loss != original
    assert_close(loss, model(**batch | {"features": None}, num_items_in_batch=1).loss)

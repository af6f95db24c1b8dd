"""muP, u-muP, FP8 and the optimizer."""

import numpy as np
import pytest
import torch
from conftest import create_random_model

import jettok
from jettok.modeling.layers import projection


def measure_output_changes(batch, parametrization, width):
    """Return how far four steps move each layer's output and the labels' log-probabilities, as an RMS."""
    torch.manual_seed(0)
    config = jettok.JetTreeConfig(
        hidden_size=width, intermediate_size=2 * width, num_attention_heads=2, parametrization=parametrization
    )
    model = jettok.JetTreeForConditionalGeneration(config)
    optimizer = jettok.MuonAdamW(model, 1e-3)
    outputs_by_step = []
    for layer in (*model.model.encoder.layers, *model.model.decoder.layers):
        layer.register_forward_hook(lambda module, inputs, output: outputs_by_step[-1].append(output.detach()))
    for _ in range(5):
        outputs_by_step.append([])
        output = model(**batch)
        outputs_by_step[-1].append(output.logits.detach().gather(2, batch["labels"][..., None]))
        output.loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    pairs = zip(outputs_by_step[0], outputs_by_step[-1], strict=True)
    return np.array([(after - before).square().mean().sqrt() for before, after in pairs])


def test_output_changes_are_independent_of_the_width_only_under_mup(compact, jets):
    batch = jettok.PackingCollator(compact)(jets[:8].tolist())
    mup, umup, standard = (
        measure_output_changes(batch, name, 256) / measure_output_changes(batch, name, 32)
        for name in ("mup", "umup", "standard")
    )
    assert np.abs(np.log([mup, umup])).max() < np.log(1.5), (mup, umup)
    assert standard.min() > 1.8, standard


def create_umup_model(width=64, **settings):
    torch.manual_seed(0)
    config = jettok.JetTreeConfig(hidden_size=width, intermediate_size=2 * width, parametrization="umup", **settings)
    return jettok.JetTreeForConditionalGeneration(config)


def compute_gradients(model, batch):
    model.zero_grad()
    model(**batch).loss.backward()
    return torch.cat([weight.grad.flatten() for weight in model.parameters()])


@pytest.mark.parametrize("width", [32, 256])
def test_the_operands_of_umup_have_unit_scale(compact, jets, width):
    model = create_umup_model(width)
    scales = []
    for module in model.modules():
        if isinstance(module, projection.Projection):
            scales.append(module.weight.std().item())
            module.register_forward_pre_hook(lambda _, inputs: scales.append(inputs[0].std().item()))
    model(**jettok.PackingCollator(compact)(jets[:8].tolist()))
    assert 0.3 < min(scales) <= max(scales) < 1.5


def test_fp8_gradients_are_close_to_exact_ones(compact, jets):
    batch = jettok.PackingCollator(compact)(jets[:8].tolist())
    exact, simulated = (compute_gradients(create_umup_model(40, fp8=fp8), batch) for fp8 in (False, True))
    assert 0.01 < (simulated - exact).norm() / exact.norm() < 0.2


def test_the_fp8_kernel_matches_its_simulation(monkeypatch):
    layer = projection.Projection(create_umup_model(fp8=True).config, 40, 24)
    inputs = torch.randn(7, 40, requires_grad=True)
    results = []
    for has_kernel in (False, True):  # torch runs the GPU's operator on a CPU too.
        monkeypatch.setattr(projection, "has_fp8_kernel", lambda _, has_kernel=has_kernel: has_kernel)
        output = layer(inputs)
        results.append([output, *torch.autograd.grad(output.square().mean(), [inputs, layer.weight])])
    torch.testing.assert_close(*results)


def test_fp8_is_saved_with_the_checkpoint_and_does_not_depend_on_the_batch(compact, jets, tmp_path):
    model = create_umup_model(fp8=True).eval()
    model.save_pretrained(tmp_path)
    loaded = jettok.JetTreeForConditionalGeneration.from_pretrained(tmp_path)
    six_jets, first_jet = (compact(jets[:count], padding=True, return_tensors="pt") for count in (6, 1))
    assert loaded.config.fp8
    torch.testing.assert_close(loaded.flavour_probabilities(**first_jet), model.flavour_probabilities(**six_jets)[:1])
    with pytest.raises(jettok.JettokError, match="fp8"):
        jettok.JetTreeConfig(fp8=True)


def test_muon_matches_torch(compact):
    name = "model.encoder.layers.0.feed_forward.up_proj.weight"
    model = create_random_model(compact)
    weight = model.get_parameter(name)
    initial_weight = weight.detach().clone()
    reference_weight = torch.nn.Parameter(initial_weight.clone())
    optimizer = jettok.MuonAdamW(model, 0.01, 0.1)
    reference_optimizer = torch.optim.Muon([reference_weight], 0.01, 0.1, adjust_lr_fn="match_rms_adamw")
    for gradient in torch.randn(3, *weight.shape):
        weight.grad = gradient.clone()
        reference_weight.grad = gradient.clone()
        optimizer.step()
        reference_optimizer.step()
    assert (weight - reference_weight).norm() < 0.05 * (reference_weight - initial_weight).norm()


def test_the_optimizer_takes_a_closure_and_skips_a_step_that_overflows(compact, jets):
    batch = jettok.PackingCollator(compact)(jets[:2].tolist())
    expected = create_umup_model(fp8=True)
    compute_gradients(expected, batch)
    jettok.MuonAdamW(expected).step()
    model = create_umup_model(fp8=True)
    jettok.MuonAdamW(model).step(lambda: compute_gradients(model, batch))
    scaler = torch.amp.GradScaler("cpu", init_scale=2.0**40)
    scaler.scale(model(**batch).loss).backward()
    scaler.step(jettok.MuonAdamW(model))
    torch.testing.assert_close(model.state_dict(), expected.state_dict())

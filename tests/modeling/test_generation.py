"""`generate`: its trees are possible, and its fast loops agree with transformers' loops."""

import math
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
import torch
from checker import check_tree, compute_node_mass
from conftest import create_random_model
from transformers import (
    GenerationConfig,
    LogitsProcessor,
    MaxTimeCriteria,
    StoppingCriteriaList,
    TemperatureLogitsWarper,
    TopKLogitsWarper,
    TopPLogitsWarper,
)
from transformers.generation import utils as generation_utils

import jettok
from jettok.jagged import Jagged
from jettok.tokenization.syntax import EOS, PAD
from jettok.trees.masses import project_masses
from jettok.trees.schema import TRUTH_DTYPES, use_float64_momenta

STORED_MODEL = Path(__file__).parents[1] / "stored" / "0.1.0" / "model"
MOMENTUM = "z=0.356 eta=0.005 phi=0.005"
SOURCE = f"jet_pt=44.1 jet_eta=0.0203 jet_phi=0.0245 ( [h+] @0 {MOMENTUM} d0=? dz=? [gamma] @1 {MOMENTUM} ) </s>"
SETTINGS = {
    "greedy": {},
    "sampling": {"do_sample": True},
    "top-k": {"do_sample": True, "top_k": 3},
    "nucleus": {"do_sample": True, "top_p": 0.5},
    "high temperature": {"do_sample": True, "temperature": 5.0},
    "several samples": {"do_sample": True, "num_return_sequences": 4, "temperature": 0.5},
    "beams": {"num_beams": 4, "num_return_sequences": 4},
    "beam sampling": {"num_beams": 3, "do_sample": True, "num_return_sequences": 2, "top_p": 0.7},
    "prompt": {"do_sample": True},
    "short max_length": {"do_sample": True, "temperature": 3.0},
}
KS_LIMIT = 1.95  # of sqrt(n) times the Kolmogorov-Smirnov distance, for p = 0.001


class DecayBias(LogitsProcessor):
    """Makes a random model open decays; without it, one often terminates the root at once."""

    def __init__(self, tokenizer):
        tokens = tokenizer.convert_ids_to_tokens(list(range(len(tokenizer))))
        self.bias = torch.tensor([3.0 * token.endswith("(") - 1.0 * (token == ")") for token in tokens])

    def __call__(self, input_ids, scores):
        return scores + self.bias


@pytest.fixture(scope="module")
def stored_model():
    return jettok.JetTreeForConditionalGeneration.from_pretrained(STORED_MODEL)


def generate_and_assert_loop(model, expects_fast_loop, **arguments):
    """transformers' loops call the model's `forward` for each token, and the fast loops never call it."""
    forward_calls = []
    with model.register_forward_pre_hook(lambda *_: forward_calls.append(None)):
        output = model.generate(**arguments)
    assert (not forward_calls) == expects_fast_loop
    return getattr(output, "sequences", output)


def decode_and_check_trees(tokenizer, output, source_ids, jets):
    assert (output == EOS).sum(1).tolist() == [1] * len(output)
    trees = tokenizer.decode_trees(output, source_ids=source_ids, adjust_masses=True)
    reco = jets.reco.tolist()
    for row, tree in enumerate(trees.tolist()):
        check_tree(tree, reco[row * len(reco) // len(output)])
    return trees


def decode_and_project_masses(tokenizer, ids, source_ids):
    trees = Jagged.from_awkward(tokenizer.decode_trees(ids, source_ids), use_float64_momenta(TRUTH_DTYPES))
    return project_masses(trees, tokenizer.token_scheme.species).to_awkward()


@pytest.mark.parametrize("name", SETTINGS)
def test_every_output_of_a_random_model_is_possible(tokenizer, jets, full, name):
    """With --full, 1,000 or more outputs for each of the ten settings, in each scheme."""
    settings = dict(SETTINGS[name])
    length_scale = 5 if tokenizer.definition["scheme"] == "verbose" else 1
    jet_count = 100 // settings.get("num_return_sequences", 1) if full else 12
    product_count = 0
    reaches_max_length = False
    for seed in range(10 if full else 2):
        jet_subset = jets[seed * 50 : seed * 50 + jet_count]
        batch = tokenizer(jet_subset, padding=True, return_tensors="pt")
        max_length = length_scale * (9 + 2 * seed + 5 * (seed % 2) if name == "short max_length" else 80)
        if name == "prompt":
            settings["decoder_input_ids"] = torch.tensor([tokenizer.flavour_prompt("b")] * jet_count)
        processors = [DecayBias(tokenizer)] if seed % 2 else []
        model = create_random_model(tokenizer, seed)
        output = model.generate(**batch, **settings, max_length=max_length, logits_processor=processors)
        trees = decode_and_check_trees(tokenizer, output, batch["input_ids"], jet_subset)
        assert output.shape[1] <= max_length
        assert name != "prompt" or ak.all(trees.pid[:, 0] == 5)
        product_count += ak.sum(trees.parent > 0)
        reaches_max_length |= output.shape[1] > max_length - 4 * length_scale
    assert reaches_max_length if name == "short max_length" else product_count > 0


def test_samples_of_a_0_1_0_checkpoint_are_possible(stored_model, jets):
    tokenizer = jettok.JetTokenizer.from_pretrained(STORED_MODEL)
    batch = tokenizer(jets[:40], padding=True, return_tensors="pt")
    torch.manual_seed(0)
    output = stored_model.generate(**batch, do_sample=True, num_return_sequences=3, max_length=150)
    trees = decode_and_check_trees(tokenizer, output, batch["input_ids"], jets[:40])
    assert ak.sum(trees.parent > 0) > 300


def test_mass_adjustment_is_small_for_simulated_trees(compact, many_jets):
    jets = many_jets[:2000]
    encoded = compact(jets, text_target=jets)
    raw = compact.decode_trees(encoded["labels"], encoded["input_ids"])
    adjusted = compact.decode_trees(encoded["labels"], encoded["input_ids"], adjust_masses=True)
    projected = decode_and_project_masses(compact, encoded["labels"], encoded["input_ids"])
    for name in ("px", "py", "pz"):
        np.testing.assert_allclose(projected[name][:, 0], raw[name][:, 0], rtol=1e-6, atol=1e-9)
    for raw_tree, adjusted_tree in zip(raw.tolist(), adjusted.tolist(), strict=True):
        check_tree(adjusted_tree)
        for raw_node, node in zip(raw_tree[1:], adjusted_tree[1:], strict=True):
            assert node["mass_shift"] == pytest.approx(compute_node_mass(node) - compute_node_mass(raw_node), abs=1e-4)
    relative_shifts = np.hypot(adjusted.px - raw.px, adjusted.py - raw.py)[:, 1:] / raw.energy[:, 1:]
    assert np.quantile(ak.flatten(relative_shifts), 0.9) < 0.01


@pytest.mark.parametrize(
    "decay",
    [
        "pi0( gamma * gamma * )",
        "K_S0( pi+ * pi- * )",
        "eta( pi0( gamma * gamma * ) pi+ * pi- * )",
        "B0( flight=? Bbar0( flight=? pi+ * pi- * ) )",
    ],
)
def test_mass_adjustment_separates_products_in_one_angular_bin(compact, decay):
    ids = compact([f"g:( truth_pt=0.907 {decay.replace('*', MOMENTUM)} ) </s>"])["input_ids"]
    source_ids = compact([SOURCE])["input_ids"]
    check_tree(compact.decode_trees(ids, source_ids, adjust_masses=True)[0].tolist())
    tree = decode_and_project_masses(compact, ids, source_ids)[0].tolist()
    check_tree(tree)
    assert math.hypot(tree[-1]["px"], tree[-1]["py"]) == pytest.approx(0.356 * 44.1, rel=0.02)


@pytest.mark.parametrize("settings", [{}, {"num_beams": 3}, {"do_sample": True, "num_return_sequences": 2}])
def test_cached_and_uncached_generation_agree(tokenizer, model, jets, settings):
    """In transformers' loops, which a custom logits processor selects."""
    arguments = {"max_length": 70, "logits_processor": [DecayBias(tokenizer)]} | settings
    arguments |= tokenizer(jets[:5], padding=True, return_tensors="pt")
    outputs = []
    for use_cache in (True, False):
        torch.manual_seed(1)
        outputs.append(generate_and_assert_loop(model, False, **arguments, use_cache=use_cache))
    assert torch.equal(*outputs)
    assert outputs[0].shape[1] > 30


def test_constraints_can_be_disabled_or_passed_as_a_processor(tokenizer, model, jets):
    batch = tokenizer(jets[:8], padding=True, return_tensors="pt")
    unconstrained = model.generate(**batch, max_length=60, do_sample=True, constrain=False, min_new_tokens=3)
    assert ak.all(ak.is_none(tokenizer.decode_trees(unconstrained, batch["input_ids"], errors="null")))
    processor = jettok.JetTreeLogitsProcessor(tokenizer, batch["input_ids"], max_length=60)
    for num_beams in (2, 1):  # the processor is reused
        settings = {"max_length": 60, "num_beams": num_beams}
        output = model.generate(**batch, **settings, constrain=False, logits_processor=[processor])
        assert torch.equal(output, model.generate(**batch, generation_config=GenerationConfig(**settings)))


def test_constraints_override_a_processor_that_excludes_every_token(tokenizer, model, jets):
    batch = tokenizer(jets[:4], padding=True, return_tensors="pt")
    processors = [lambda ids, scores: scores - torch.inf]
    output = model.generate(**batch, max_new_tokens=60, do_sample=True, logits_processor=processors)
    decode_and_check_trees(tokenizer, output, batch["input_ids"], jets[:4])


@pytest.mark.parametrize(
    "settings",
    [
        {"min_new_tokens": 9},
        {"min_length": 9},
        {"bad_words_ids": [[40]]},
        {"sequence_bias": [[[40], -1e30]]},
        {"suppress_tokens": [1]},
        {"no_repeat_ngram_size": 2},
        {"forced_eos_token_id": 1},
        {"eos_token_id": 40},
        {"max_time": 1.0},
        {"stopping_criteria": StoppingCriteriaList([MaxTimeCriteria(1)])},
        {"prompt_lookup_num_tokens": 3},
        {"max_length": 4},
    ],
)
def test_incompatible_settings_are_refused_by_name(compact, jets, settings):
    with pytest.raises(jettok.JettokError, match=next(iter(settings))):
        create_random_model(compact).generate(**compact(jets[:1], return_tensors="pt"), **settings)


def test_an_impossible_prompt_is_refused(compact, jets):
    prompt = compact("<s> b:( truth_pt=0.907 pi0( p+", return_tensors="pt")["input_ids"]
    with pytest.raises(jettok.JettokError, match=r"'p\+' at position 4"):
        create_random_model(compact).generate(**compact(jets[:1], return_tensors="pt"), decoder_input_ids=prompt)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"num_beams": 4, "num_return_sequences": 3},
        {"num_beams": 2, "length_penalty": 0.5},
        {"num_beams": 3, "max_length": 30},
    ],
)
@pytest.mark.parametrize("has_prompt", [False, True])
def test_fast_search_matches_transformers(checkpoint, compact, jets, settings, has_prompt):
    model = jettok.JetTreeForConditionalGeneration.from_pretrained(checkpoint)
    arguments = {"max_length": 150, **settings, **compact(jets[:24], padding=True, return_tensors="pt")}
    if has_prompt:
        arguments["decoder_input_ids"] = torch.tensor([compact.flavour_prompt("tau")] * 24)
    output = generate_and_assert_loop(model, True, **arguments)
    for selects_transformers_loop in ({"return_dict_in_generate": True}, {"use_cache": False}):
        assert torch.equal(output, generate_and_assert_loop(model, False, **arguments | selects_transformers_loop))
    assert len(set((output != PAD).sum(1).tolist())) > 2


def compute_sample_levels(model, source_ids, samples, max_length, warpers):
    """Each sampled token's randomized probability integral transform, shape (samples, steps); NaN if it is forced.

    The reference is the model's `forward` under the constraints and `warpers`. If the samples follow it, the levels are
    independent and uniform in (0, 1). Tokens are ordered by probability, so a wrong temperature shifts the levels.
    """
    with torch.no_grad():
        repeated_ids = source_ids.repeat_interleave(len(samples) // len(source_ids), dim=0)
        logits = model(input_ids=repeated_ids, decoder_input_ids=samples[:, :-1]).logits
    processors = [jettok.JetTreeLogitsProcessor(model.config, source_ids, max_length), *warpers]
    levels = torch.full((len(samples), logits.shape[1]), torch.nan)
    for step in range(logits.shape[1]):
        scores = logits[:, step]
        for processor in processors:
            scores = processor(samples[:, : step + 1], scores)
        probabilities = scores.softmax(1)
        sampled = probabilities.gather(1, samples[:, step + 1, None])
        lower = (probabilities * (probabilities < sampled)).sum(1)
        upper = (probabilities * (probabilities <= sampled)).sum(1)
        has_choice = (samples[:, step + 1] != PAD) & (sampled[:, 0] < 1)
        levels[has_choice, step] = torch.lerp(lower, upper, torch.rand(len(samples)))[has_choice]
    return levels.numpy()


def compute_ks_statistic(levels):
    levels = np.sort(levels[~np.isnan(levels)])
    return np.sqrt(len(levels)) * np.abs(levels - (np.arange(len(levels)) + 0.5) / len(levels)).max()


@pytest.mark.parametrize(
    ("settings", "warpers"),
    [
        ({}, []),
        ({"temperature": 0.8, "top_k": 20}, [TemperatureLogitsWarper(0.8), TopKLogitsWarper(20)]),
        ({"top_p": 0.8}, [TopPLogitsWarper(0.8)]),
    ],
)
def test_fast_sampling_draws_from_the_model_distribution(stored_model, compact, jets, settings, warpers):
    batch = compact(jets[:4], padding=True, return_tensors="pt")
    max_length = 24
    torch.manual_seed(0)
    samples = generate_and_assert_loop(
        stored_model, True, **batch, **settings, do_sample=True, num_return_sequences=75, max_length=max_length
    )
    levels = compute_sample_levels(stored_model, batch["input_ids"], samples, max_length, warpers)
    assert np.isfinite(levels).sum() > 2500
    assert np.nanmin(levels) > 0, "a token of probability 0 was sampled"
    assert compute_ks_statistic(levels) < KS_LIMIT
    # The difference of two independent levels is uniform modulo 1. One seed reused for steps or samples breaks that.
    for axis in (0, 1):
        assert compute_ks_statistic(np.diff(levels, axis=axis) % 1) < KS_LIMIT
    if not settings:  # the test is sensitive to a temperature that is wrong by 15%
        wrong_levels = compute_sample_levels(
            stored_model, batch["input_ids"], samples, max_length, [TemperatureLogitsWarper(1.15)]
        )
        assert compute_ks_statistic(wrong_levels) > KS_LIMIT


def test_sampling_has_no_default_top_k(compact, jets, monkeypatch):
    logged_warnings = []
    monkeypatch.setattr(generation_utils.logger, "warning_once", logged_warnings.append)
    model = create_random_model(compact)
    batch = compact(jets[:4], padding=True, return_tensors="pt")
    settings = {"do_sample": True, "max_length": 40}

    def sample_ids(**arguments):
        torch.manual_seed(0)
        return model.generate(**batch, **arguments).tolist()

    config = GenerationConfig(**settings)
    expected = sample_ids(**settings, top_k=0)
    assert sample_ids(**settings) == expected
    assert sample_ids(generation_config=config) == expected
    assert sample_ids(**settings, top_k=50) != expected
    assert config.top_k is None
    assert not any("deprecated" in warning for warning in logged_warnings)


def test_sampling_reaches_more_than_50_tokens_of_a_field(compact, jets):
    batch = compact(jets[:1], return_tensors="pt")
    output = create_random_model(compact).generate(**batch, do_sample=True, num_return_sequences=500, max_length=5)
    _, flavours, root_pts, *_ = output.T
    assert max(len(root_pts[flavours == flavour].unique()) for flavour in flavours.unique()) > 50

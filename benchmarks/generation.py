"""Benchmarks of constrained generation, of the constraints alone, and of flavour tagging."""

import time
from functools import partial
from types import SimpleNamespace
from typing import Any

import awkward as ak
import numpy as np
import torch

import jettok
from benchmarks.harness import (
    Result,
    Results,
    compute_batch_starts,
    create_t5gemma,
    load_sample,
    load_shipped_model,
    measure_seconds,
)
from jettok.modeling.constraints.state import ConstraintState
from jettok.modeling.search import SearchState
from jettok.physics.kinematics import P4
from jettok.tokenization.inputs import to_id_sequences

SEARCH_OPTIONS = {"greedy": {}, "sampling": {"do_sample": True, "top_k": 0}, "4 beams": {"num_beams": 4}}
MAX_TOKENS = 1000
# The syntax of compact targets. Each undefined name is a field of the scheme, and `close` is the bracket.
TARGET_GRAMMAR = """start: flavour truth_pt node* close
node: link? leaf z eta phi | decay node+ close | displaced flight node+ close
"""
GRAMMAR_FIELDS = ("flavour", "truth_pt", "link", "leaf", "z", "eta", "phi", "decay", "displaced", "flight", ")")
PEER_FEATURE_COUNT = 17  # as in JetClass
TAGGING_BATCHES = (("default", 1, 16), ("default", 256, 4), ("large", 1, 4), ("large", 32, 2))  # sample, size, count


def select_sorted_batches(sample: str, batch_size: int, batch_count: int) -> list[ak.Array]:
    """Return batches of jets of similar size, from small to large, so that the baselines need little padding."""
    jets = load_sample(sample)
    order = np.argsort(ak.to_numpy(ak.num(jets["reco"])), kind="stable")
    return [
        jets[order[start : start + batch_size]] for start in compute_batch_starts(len(jets), batch_size, batch_count)
    ]


def generate_with_seed(model: Any, **options: Any) -> torch.Tensor:
    torch.manual_seed(0)
    return model.generate(**options)


def benchmark_generation() -> Results:
    tokenizer = jettok.JetTokenizer()
    model = load_shipped_model()
    baseline = create_t5gemma(tokenizer, model.config).eval()
    baseline.generation_config.eos_token_id = None  # so that it takes exactly as many steps as jettok's longest row
    baseline.generation_config.decoder_start_token_id = tokenizer.bos_token_id
    for sample, batch_size, batch_count in (("default", 1, 8), ("default", 64, 3), ("large", 1, 2), ("large", 8, 1)):
        for name, options in SEARCH_OPTIONS.items():
            seconds = np.zeros(2)
            for jets in select_sorted_batches(sample, batch_size, batch_count):
                batch = tokenizer(jets, text_target=jets, padding=True, return_tensors="pt")
                max_length = batch.pop("labels").shape[1] + 1  # that of the batch's longest true tree
                generate = partial(generate_with_seed, model, **batch, **options, max_length=max_length)
                generate_baseline = partial(baseline.generate, **batch, **options, max_length=generate().shape[1])
                seconds += measure_seconds(generate, generate_baseline, repeats=2)
            description = f"generate, {name}, {sample} jets, batch {batch_size}"
            yield Result(description, "jets/s", batch_size * batch_count / seconds, 2)


def time_constraints(state: ConstraintState, labels: np.ndarray) -> float:
    start_time = time.perf_counter()
    for tokens in labels.T:
        state.get_allowed_tokens()
        state.advance(tokens)
    return time.perf_counter() - start_time


def record_masks(state: ConstraintState, labels: np.ndarray) -> list[np.ndarray]:
    masks = []
    for tokens in labels.T:
        masks.append(state.get_allowed_tokens().copy())
        state.advance(tokens)
    return masks


@torch.inference_mode()
def time_model_steps(model: Any, input_ids: torch.Tensor, labels: np.ndarray, masks: list[np.ndarray]) -> float:
    """Time the decoder alone, by replaying recorded masks in place of the constraints."""
    recorded_constraints: Any = SimpleNamespace(get_allowed_tokens=iter(masks).__next__, advance=lambda *_: None)
    cache = model.model.create_cache(model.model.encode_jets(input_ids), len(labels))
    prompts = np.full((len(labels), 1), model.generation_config.decoder_start_token_id)
    state = SearchState(model.head, cache, recorded_constraints, prompts)
    start_time = time.perf_counter()
    for tokens in labels.T:
        state.compute_scores()
        state.append_tokens(tokens)
    return time.perf_counter() - start_time


def create_syntax_matcher(tokenizer: Any) -> Any:
    """Return an llguidance matcher for the syntax of compact targets, without any physics."""
    import llguidance

    class Vocabulary:
        bos_token_id = tokenizer.bos_token_id
        eos_token_id = tokenizer.eos_token_id
        special_token_ids = list(range(len(tokenizer)))
        tokens = [token.encode() for token in tokenizer.token_scheme.tokens]

        def __call__(self, text: str) -> list[int]:
            return []

    terminals = [
        f"{field.name.replace(')', 'close')}: <[{field.start}-{field.stop - 1}]>"
        for field in tokenizer.token_scheme.fields
        if field.name in GRAMMAR_FIELDS
    ]
    vocabulary = llguidance.LLTokenizer(llguidance.TokenizerWrapper(Vocabulary()))
    return llguidance.LLMatcher(vocabulary, TARGET_GRAMMAR + "\n".join(terminals))


def time_syntax_matcher(template: Any, labels: np.ndarray, vocab_size: int) -> float:
    import llguidance.numpy

    bitmask = llguidance.numpy.allocate_token_bitmask(len(labels), vocab_size)
    matchers = [template.deep_copy() for _ in labels]
    start_time = time.perf_counter()
    for tokens in labels.T.tolist():
        for row, (matcher, token) in enumerate(zip(matchers, tokens, strict=True)):
            matcher.unsafe_compute_mask_ptr(bitmask.ctypes.data + row * bitmask.strides[0], bitmask.strides[0])
            if not matcher.consume_token(token):
                raise RuntimeError(matcher.get_error())
    return time.perf_counter() - start_time


def benchmark_constraints() -> Results:
    tokenizer = jettok.JetTokenizer()
    jets = load_sample("default")
    jets = jets[ak.num(jets["truth"]) > 20][:64]
    batch = tokenizer(jets, text_target=jets, padding=True, return_tensors="pt")
    step_count = int((batch["labels"] >= 0).sum(1).min()) - 1  # so that no row finishes
    labels = batch["labels"][:, :step_count].numpy()
    sources, _ = to_id_sequences(batch["input_ids"], len(tokenizer))
    create_state = partial(ConstraintState, tokenizer.token_scheme, sources, MAX_TOKENS)
    masks = record_masks(create_state(), labels)
    matcher = create_syntax_matcher(tokenizer)
    timings = [
        (
            time_constraints(create_state(), labels),
            time_model_steps(load_shipped_model(), batch["input_ids"], labels, masks),
            time_syntax_matcher(matcher, labels, len(tokenizer)),
        )
        for _ in range(5)
    ]
    constraint_seconds, model_seconds, matcher_seconds = np.min(timings, axis=0)
    percentage = 100 * constraint_seconds / model_seconds
    yield Result("cost of the constraints at batch 64", "% of a step", [percentage], 10, lower_is_better=True)
    microseconds = 1e6 * np.array([constraint_seconds, matcher_seconds]) / labels.size
    description = "all constraints, against llguidance on the syntax alone"
    yield Result(description, "us a mask", microseconds, 2, lower_is_better=True)


def create_peer_inputs(jets: ak.Array) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Return random features, the real four-momenta and the mask, each of shape (jets, columns, constituents)."""
    constituents = jettok.leaves(jets["reco"])
    padded = ak.pad_none(constituents, int(ak.max(ak.num(constituents))), clip=True)
    p4 = torch.tensor(np.stack([ak.to_numpy(ak.fill_none(padded[name], 0)) for name in P4], 1), dtype=torch.float32)
    mask = torch.tensor(ak.to_numpy(~ak.is_none(padded, axis=1)))[:, None]
    return torch.randn(len(jets), PEER_FEATURE_COUNT, p4.shape[-1]), p4, mask


def benchmark_tagging() -> Results:
    from weaver.nn.model.ParticleTransformer import ParticleTransformer

    tokenizer = jettok.JetTokenizer()
    model = load_shipped_model()
    peer = ParticleTransformer(PEER_FEATURE_COUNT, num_classes=5, for_inference=True).eval()  # the published size
    for sample, batch_size, batch_count in TAGGING_BATCHES:
        seconds = np.zeros(2)
        for jets in select_sorted_batches(sample, batch_size, batch_count):
            run_model = partial(model.flavour_probabilities, **tokenizer(jets, padding=True, return_tensors="pt"))
            run_peer = partial(peer, *create_peer_inputs(jets))
            with torch.inference_mode():
                seconds += measure_seconds(run_model, run_peer, repeats=3)
        description = f"flavour probabilities, {sample} jets, batch {batch_size}, against Particle Transformer"
        yield Result(description, "jets/s", batch_size * batch_count / seconds, 2)

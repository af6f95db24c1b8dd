"""What `generate` does differently for jets: the constraints are on, and settings that would defeat them are refused.

Plain calls run the loops of `search.py` through transformers' `custom_generate`. All others run transformers' own.
"""

import json
from collections.abc import Callable
from copy import copy
from functools import partial
from importlib.resources import files
from typing import Any

import numpy as np
import torch
from transformers import GenerationConfig, GenerationMixin, LogitNormalization, LogitsProcessorList
from transformers.integrations import is_deepspeed_zero3_enabled, is_fsdp_managed_module

from jettok.errors import JettokError
from jettok.modeling.cache import CACHE_KEY, JetCache
from jettok.modeling.configuration_jet_tree import JetTreeConfig
from jettok.modeling.constraints.processor import JetTreeLogitsProcessor
from jettok.modeling.encoder import SUMMARY_FIELDS, JetEncoderOutput
from jettok.modeling.search import SearchState, run_beam_search, run_greedy_or_sampling
from jettok.tokenization.syntax import BOS, EOS, PAD

# These ban tokens that the constraints may need, force ones that they may forbid, stop early, or look ahead.
INCOMPATIBLE_SETTINGS = (
    *("min_length", "min_new_tokens", "forced_bos_token_id", "forced_eos_token_id", "bad_words_ids", "sequence_bias"),
    *("force_words_ids", "suppress_tokens", "begin_suppress_tokens", "no_repeat_ngram_size"),
    *("encoder_no_repeat_ngram_size", "constraints", "max_time", "stop_strings", "stopping_criteria"),
    *("prefix_allowed_tokens_fn", "token_healing", "guidance_scale", "assistant_model", "assistant_early_exit"),
    *("prompt_lookup_num_tokens", "use_mtp", "penalty_alpha", "dola_layers", "diversity_penalty"),
)
# Only transformers' loops support these.
GENERAL_LOOP_FLAGS = ("return_dict_in_generate", "synced_gpus", "remove_invalid_values")
GENERAL_LOOP_OBJECTS = (
    *("streamer", "cache", "past_key_values", "custom_generate"),
    *("exponential_decay_length_penalty", "watermarking_config"),
)
GENERAL_LOOP_PENALTIES = ("repetition_penalty", "encoder_repetition_penalty")
LAYER_OUTPUT_FLAGS = ("output_attentions", "output_hidden_states")
FIXED_TOKEN_IDS = {"eos_token_id": EOS, "pad_token_id": PAD, "decoder_start_token_id": BOS}

SettingGetter = Callable[[str], Any]


def create_generation_config(config: JetTreeConfig) -> GenerationConfig:
    settings = json.loads(files("jettok.hub_configs").joinpath("generation.json").read_text())
    max_length = config.token_scheme.default_max_length
    return GenerationConfig(**settings, **FIXED_TOKEN_IDS, bos_token_id=BOS, max_length=max_length)


def _get_first_value(kwargs: dict[str, Any], configs: tuple[GenerationConfig | None, ...], name: str) -> Any:
    values = (kwargs.get(name), *(getattr(config, name, None) for config in configs))
    return next((value for value in values if value is not None), None)


def _validate_settings(get_setting: SettingGetter) -> None:
    names = [name for name in INCOMPATIBLE_SETTINGS if get_setting(name)]
    names += [name for name, value in FIXED_TOKEN_IDS.items() if get_setting(name) not in (None, value, [value])]
    if names:
        settings = ", ".join(f"{name}={get_setting(name)!r:.40}" for name in names)
        raise JettokError(f"the physics constraints cannot honour {settings}: leave that out, or pass constrain=False")


def _get_max_length(get_setting: SettingGetter) -> int:
    """transformers' rule: `max_new_tokens` wins, and counts from the prompt with its start token."""
    if get_setting("max_new_tokens") is None:
        return get_setting("max_length")
    prompts = get_setting("decoder_input_ids")
    prompt_length = 1 if prompts is None else prompts.shape[1] + bool((prompts[:, 0] != BOS).all())
    return prompt_length + get_setting("max_new_tokens")


def _supports_fast_loops(get_setting: SettingGetter) -> bool:
    if (get_setting("num_beams") or 1) > 1:
        prompts = get_setting("decoder_input_ids")
        has_finished_prompt = prompts is not None and EOS in prompts
        is_plain = get_setting("renormalize_logits") and not (get_setting("do_sample") or get_setting("early_stopping"))
        if has_finished_prompt or not is_plain:
            return False
    return not (
        get_setting("use_cache") is False
        or any(get_setting(name) for name in (*GENERAL_LOOP_FLAGS, *LAYER_OUTPUT_FLAGS))
        or any(get_setting(name) is not None for name in GENERAL_LOOP_OBJECTS)
        or any(get_setting(name) not in (None, 1) for name in GENERAL_LOOP_PENALTIES)
    )


@torch.inference_mode()
def _run_fast_loop(
    model: Any,
    input_ids: torch.Tensor,
    logits_processor: LogitsProcessorList,
    generation_config: GenerationConfig,
    **model_kwargs: Any,
) -> np.ndarray:
    """`input_ids` are the decoder's prompts, one for each beam or sample."""
    constraints, *warpers = logits_processor
    prompts = input_ids.cpu().numpy()
    constraints.start(prompts)
    # transformers has repeated the encoder's output for each beam or sample, which the cache does not need.
    repeat_count = max(generation_config.num_beams, generation_config.num_return_sequences)
    jets = model.model.encode_jets(encoder_outputs=model_kwargs["encoder_outputs"], stride=repeat_count)
    state = SearchState(model.head, model.model.create_cache(jets, len(prompts)), constraints.state, prompts)
    if generation_config.num_beams > 1:
        counts = (generation_config.num_beams, generation_config.num_return_sequences)
        return run_beam_search(state, *counts, generation_config.length_penalty)[0]
    seeds = torch.randint(2**62, (len(prompts),)).numpy() if generation_config.do_sample else np.zeros(len(prompts))
    return run_greedy_or_sampling(
        state,
        temperatures=np.full(len(prompts), float(bool(generation_config.do_sample))),
        seeds=seeds.astype(np.uint64),
        uses_medians=np.zeros(len(prompts), bool),
        warpers=[warper for warper in warpers if not isinstance(warper, LogitNormalization)],
    )[0]


def _generate_fast(model: Any, input_ids: torch.Tensor, **kwargs: Any) -> torch.Tensor:
    """Creates the result outside inference mode, so that callers can train on it."""
    return torch.from_numpy(_run_fast_loop(model, input_ids, **kwargs)).to(input_ids.device)


class JetGenerationMixin(GenerationMixin):
    config: JetTreeConfig
    generation_config: GenerationConfig

    def _copy_encoder_outputs(self, source_ids: torch.Tensor | None, kwargs: dict[str, Any]) -> JetEncoderOutput:
        """transformers repeats the rows of this output in place for beams and samples, and cannot do so to a tuple."""
        outputs = summary = kwargs["encoder_outputs"]
        if len(outputs) <= len(SUMMARY_FIELDS):
            summary = self.get_encoder()(source_ids, kwargs.get("attention_mask"))  # type: ignore[attr-defined]
        return JetEncoderOutput(outputs[0], **dict(zip(SUMMARY_FIELDS, summary[-len(SUMMARY_FIELDS) :], strict=True)))

    def generate(
        self,
        inputs: torch.Tensor | None = None,
        generation_config: GenerationConfig | None = None,
        logits_processor: LogitsProcessorList | None = None,
        *,
        constrain: bool | None = None,
        **kwargs: Any,
    ) -> Any:
        """transformers' `generate`, under the physics constraints.

        Args:
            inputs: The jets' `input_ids`, padded, (jets, tokens).
            constrain: False turns the constraints off.
            kwargs: Those of transformers' `generate`. Sampling uses no top-k cut unless `top_k` is given.
        """
        if "source_lengths" in kwargs:
            raise JettokError("generate takes padded batches, not packed ones: use tokenizer(jets, padding=True)")
        kwargs.pop("labels", None)  # Seq2SeqTrainer passes them along
        source_ids = kwargs.get("input_ids") if inputs is None else inputs
        if kwargs.get("encoder_outputs") is not None:
            kwargs["encoder_outputs"] = self._copy_encoder_outputs(source_ids, kwargs)
        get_setting = partial(_get_first_value, kwargs, (generation_config, self.generation_config))
        overrides: dict[str, Any] = {}
        if get_setting("do_sample") and get_setting("top_k") is None:
            overrides["top_k"] = 0  # transformers' default of 50 would bias every draw
        if get_setting("max_length") is None and get_setting("max_new_tokens") is None:
            overrides["max_length"] = self.config.token_scheme.default_max_length
        if any(get_setting(name) for name in LAYER_OUTPUT_FLAGS):
            overrides["use_cache"] = False  # the cache keeps neither
        if generation_config is None:
            kwargs |= overrides
        elif overrides:  # transformers deprecates settings beside a config
            generation_config = copy(generation_config)
            generation_config.update(**overrides)
            get_setting = partial(_get_first_value, kwargs, (generation_config, self.generation_config))

        if get_setting("constrain") is not False if constrain is None else constrain:
            _validate_settings(get_setting)
            if source_ids is None:
                raise JettokError("the physics constraints need input_ids, even beside encoder_outputs")
            is_sharded = is_fsdp_managed_module(self) or is_deepspeed_zero3_enabled()  # type: ignore[arg-type]
            if not logits_processor and not is_sharded and _supports_fast_loops(get_setting):
                kwargs["custom_generate"] = _generate_fast
            constraints = JetTreeLogitsProcessor(self.config, source_ids, _get_max_length(get_setting))
            logits_processor = LogitsProcessorList([*(logits_processor or []), constraints])
        return super().generate(inputs, generation_config, logits_processor, **kwargs)

    def prepare_inputs_for_generation(self, input_ids: torch.Tensor, **kwargs: Any) -> dict[str, Any]:
        cache = kwargs.get(CACHE_KEY)
        if not isinstance(cache, JetCache):  # `generate` starts with an empty cache of its own kind
            cache = None
        return {
            "decoder_input_ids": input_ids[:, 0 if cache is None else cache.length :],
            "encoder_outputs": kwargs["encoder_outputs"],
            "cache": cache,
            "use_cache": kwargs.get("use_cache"),
            "logits_to_keep": 1,
            **{name: kwargs.get(name) for name in LAYER_OUTPUT_FLAGS},
        }

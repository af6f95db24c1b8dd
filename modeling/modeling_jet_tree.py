"""`JetTreeForConditionalGeneration`: the translator from reco sequences to truth sequences."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationMixin
from transformers.modeling_outputs import Seq2SeqLMOutput

from jettok.errors import JettokError
from jettok.modeling.backbone import BackboneOutput, EncodedJets, JetTreeModel, are_features_current
from jettok.modeling.cache import CACHE_KEY, JetCache
from jettok.modeling.configuration_jet_tree import JetTreeConfig
from jettok.modeling.encoder import JetEncoder, create_layer_outputs
from jettok.modeling.features.sequences import TargetBatch, read_targets, shift_labels
from jettok.modeling.features.tensors import compute_decoder_features, make_logit_inputs, to_tensors
from jettok.modeling.generation import JetGenerationMixin, create_generation_config
from jettok.modeling.layers.direct_heads import DirectHeads
from jettok.modeling.layers.head import FieldHead
from jettok.modeling.layers.refinement_heads import RefinementHeads
from jettok.modeling.layers.segments import pad_items
from jettok.modeling.pretrained import JetTreePreTrainedModel, replace_task
from jettok.task_name import TaskName
from jettok.tokenization.syntax import BOS


class JetTreeForConditionalGeneration(JetTreePreTrainedModel, JetGenerationMixin, GenerationMixin):
    """Translates reco sequences into truth sequences. Its `logits` are normalised log-probabilities."""

    def __init__(self, config: JetTreeConfig) -> None:
        if config.task == TaskName.CLASSIFY:
            config = replace_task(config, TaskName.TRANSLATE)
        super().__init__(config)
        self.model = JetTreeModel(config)
        self.head = FieldHead(config, self.model.spec)
        self.direct_heads = DirectHeads(config, self.model.spec) if config.direct_heads else None
        self.generation_config = create_generation_config(config)
        self.post_init()

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *args: Any, **kwargs: Any) -> Any:
        """Settings that the checkpoint's generation_config.json lacks, or all without that file, get their defaults."""
        result = super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        model = result[0] if isinstance(result, tuple) else result
        for name, value in create_generation_config(model.config).to_diff_dict().items():
            if getattr(model.generation_config, name, None) is None:
                setattr(model.generation_config, name, value)
        return result

    def get_trained_direct_heads(self) -> DirectHeads | None:
        """None if the model has none, or if it was last trained with a loss of the caller's, which omits them."""
        return self.direct_heads if self.direct_heads is not None and self.direct_heads.is_trained else None

    def get_refinement_heads(self) -> RefinementHeads | None:
        """None without fitted ones, without trained direct heads, or with resonances, which they have not seen."""
        heads = direct_heads.refinement if (direct_heads := self.get_trained_direct_heads()) else None
        return heads if heads and heads.is_fitted and not self.model.scheme.definition.get("resonances") else None

    def get_encoder(self, modality: str | None = None) -> JetEncoder:
        return self.model.encoder

    def prepare_decoder_input_ids_from_labels(self, labels: Tensor, target_lengths: Tensor | None = None) -> Tensor:
        return shift_labels(labels, target_lengths)

    def score_tags(self, jets: EncodedJets, with_pt: bool) -> tuple[Tensor, Tensor | None]:
        """Log-probabilities of the two tokens that open every truth sequence, without generating it.

        Returns:
            Those of the flavour, (jets, flavours); and if `with_pt`, those of the root's pT given each flavour,
            (jets, flavours, tokens).
        """
        scheme = self.model.scheme
        prefix = [BOS, *scheme.flavour_prefix]
        flavour_ids = range(scheme.flavour.start, scheme.flavour.stop)
        prompts = np.array([[*prefix, flavour_id] for flavour_id in flavour_ids] if with_pt else [prefix])
        targets = TargetBatch.from_prompts(np.tile(prompts, (len(jets.summary), 1)))
        features = to_tensors(compute_decoder_features(scheme, jets.summary, targets), self.device)
        hidden = self.model.decode_features(features, jets.memory).unflatten(0, (-1, *prompts.shape))
        spec = self.model.spec
        flavours = self.head.score_tokens(spec.flavour_field, hidden[:, 0, len(prefix) - 1], {}, jets.memory)
        if not with_pt:
            return flavours, None
        pt = self.head.score_tokens(spec.root_pt_field, hidden[:, :, -1].flatten(0, 1), {}, jets.memory)
        return flavours, pt.unflatten(0, (-1, len(prompts)))

    @torch.no_grad()
    def flavour_probabilities(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, labels: Any = None
    ) -> Tensor:
        """(jets, 5): the probabilities of b, c, tau, g and uds, given that the jet is one of them.

        It takes one decoder step. `labels` is ignored, so that a tokenizer's whole batch can be passed.
        """
        flavours, _ = self.score_tags(self.model.encode_jets(input_ids, attention_mask), with_pt=False)
        return flavours[:, self.model.scheme.flavour.values != 0].softmax(1)

    def _compute_loss(
        self, result: BackboneOutput, jet_weights: Tensor | None, num_items_in_batch: Tensor | int | None
    ) -> Tensor:
        labels = result.features["labels"]
        losses = self.head.compute_losses(result.hidden, labels, result.memory)
        total = (losses if jet_weights is None else losses * jet_weights.flatten()[labels["jets"]]).sum()
        if self.training and self.direct_heads is not None and "direct_labels" in result.features:
            jet_losses = self.direct_heads.compute_losses(result.memory, result.features["direct_labels"])
            total = total + (jet_losses if jet_weights is None else jet_losses * jet_weights.flatten()).sum()
        return total / (losses.shape[0] if num_items_in_batch is None else num_items_in_batch)

    def _extend_cache(self, cache: JetCache, decoder_input_ids: Tensor, logits_to_keep: int) -> Tensor:
        """Append the ids one column at a time, and return the logits of the last columns, or of all."""
        targets = read_targets(self.model.scheme, decoder_input_ids, torch.ones_like(decoder_input_ids))
        columns = targets.sequences["id"].reshape(decoder_input_ids.shape).T
        rows = np.arange(len(decoder_input_ids))
        logits = []
        for index, tokens in enumerate(columns):
            needs_logits = not logits_to_keep or index >= len(columns) - logits_to_keep
            hidden, description = cache.extend(tokens, np.full(len(rows), needs_logits))
            if needs_logits:
                field_inputs = make_logit_inputs(self.model.spec, description, cache.summary, rows)
                logits.append(self.head(hidden, to_tensors(field_inputs, cache.device), cache.memory))
        return torch.stack(logits, 1)

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        decoder_attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        source_lengths: Tensor | None = None,
        target_lengths: Tensor | None = None,
        encoder_outputs: Any = None,
        inputs_embeds: Tensor | None = None,
        features: dict[str, Any] | None = None,
        jet_weights: Tensor | None = None,
        cache: JetCache | None = None,
        past_key_values: JetCache | None = None,
        use_cache: bool | None = None,
        logits_to_keep: int = 0,
        num_items_in_batch: Tensor | int | None = None,
        return_dict: bool | None = None,
        **kwargs: Any,
    ) -> Seq2SeqLMOutput | tuple[Any, ...]:
        """The loss and logits of a padded or packed batch.

        Args:
            input_ids: Reco sequences, (jets, tokens); or a packed batch, (1, tokens).
            labels: Truth sequences, padded on either side with -100 or the pad id. The loss is the mean over their
                tokens. In training mode it has the config's field weights, and the direct heads' losses are added.
            source_lengths, target_lengths: For a packed batch, the tokens of each jet, as `PackingCollator` gives them.
            inputs_embeds: Replaces the vectors of `input_ids`, which are still needed for the features.
            features: What `compute_features` or `PackingCollator(tokenizer)` gives. It serves in place of the ids,
                unless logits are needed that it was not computed for.
            jet_weights: (jets): multiplies each jet's loss.
            num_items_in_batch: What to divide the summed loss by instead. Trainer passes it and has no use for logits
                while training, so they are then left out, which halves the cost.
            kwargs: `output_hidden_states` and `output_attentions`. Their positions are the encoder's nodes and the
                decoder's steps.
        """
        if kwargs.get("decoder_inputs_embeds") is not None:
            raise JettokError("decoder_inputs_embeds is not supported: the decoder's features come from the ids")
        source_arguments = {
            "input_ids": input_ids,
            "attention_mask": attention_mask,
            "source_lengths": source_lengths,
            "inputs_embeds": inputs_embeds,
            "encoder_outputs": encoder_outputs,
        }
        cache = past_key_values if cache is None else cache
        is_incremental = labels is None and decoder_input_ids is not None and target_lengths is None
        is_incremental = is_incremental and not create_layer_outputs(self.config, kwargs).is_requested
        if cache is not None and not is_incremental:
            raise JettokError("cache requires padded decoder_input_ids, and neither labels nor per-layer outputs")
        if decoder_input_ids is not None and is_incremental and (use_cache or cache is not None):
            if decoder_attention_mask is not None and not decoder_attention_mask[:, 0].all():
                raise JettokError("use_cache=True cannot skip the left padding in decoder_attention_mask")
            if cache is None:
                cache = self.model.create_cache(self.model.encode_jets(**source_arguments), len(decoder_input_ids))
            logits = self._extend_cache(cache, decoder_input_ids, logits_to_keep)
            cache_field: dict[str, Any] = {CACHE_KEY: None if use_cache is False else cache}
            output = Seq2SeqLMOutput(logits=logits, **cache_field)
            return output.to_tuple() if return_dict is False else output

        is_trainer_step = self.training and num_items_in_batch is not None and (labels is not None or input_ids is None)
        may_use_features = is_trainer_step and inputs_embeds is None and decoder_input_ids is None
        if features is not None and (
            input_ids is None or (may_use_features and are_features_current(features, input_ids, labels))
        ):
            result = self.model.run_features(features, kwargs)
        else:
            if labels is not None and (source_lengths is None) != (target_lengths is None):
                raise JettokError("a packed batch needs both source_lengths and target_lengths")
            scheme = self.model.scheme
            targets = read_targets(scheme, decoder_input_ids, decoder_attention_mask, labels, target_lengths)
            logit_columns = None if is_trainer_step else slice(-logits_to_keep, None)
            with_direct_labels = self.training and self.direct_heads is not None
            result = self.model.run_ids(source_arguments, targets, kwargs, logit_columns, with_direct_labels)

        output_fields = (
            {} if is_trainer_step and not result.encoder_outputs.is_requested else result.get_output_fields()
        )
        if "labels" in result.features:
            output_fields["loss"] = self._compute_loss(result, jet_weights, num_items_in_batch)
        if logit_inputs := result.features.get("logits"):
            hidden = result.hidden.index_select(0, logit_inputs["positions"])
            logits = self.head(hidden, logit_inputs["field_inputs"], result.memory)
            if self.training and self.direct_heads is not None and "direct_labels" not in result.features:
                logits = logits + self.direct_heads.skip_training_step()
            output_fields["logits"] = pad_items(logits, logit_inputs["padding"])
        output = Seq2SeqLMOutput(**output_fields)
        return output.to_tuple() if return_dict is False else output

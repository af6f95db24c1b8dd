"""`adapt_to_tokenizer`: a trained model's weights in a model with another vocabulary."""

from collections.abc import Hashable, Sequence
from copy import deepcopy
from typing import Any

from torch import Tensor

from jettok.arguments import require_type
from jettok.errors import JettokError
from jettok.modeling.features.vocabulary import get_input_spec
from jettok.modeling.pretrained import JetTreePreTrainedModel
from jettok.tokenization.scheme import Scheme
from jettok.tokenization.tokenizer import JetTokenizer


def _get_row_keys(scheme: Scheme) -> dict[str, Sequence[Hashable]]:
    """For each weight whose rows depend on the vocabulary, by the end of its name: what identifies each row."""
    spec = get_input_spec(scheme)
    field_names = [field.name for field in scheme.fields]
    return {
        "embedding.tokens.weight": [(field.name, token) for field in scheme.fields for token in field.tokens],
        "embedding.traits": [name for name, scale in zip(field_names, spec.row_scales, strict=True) if scale],
        "head.fields.weight": field_names[: spec.output_field_count],
    }


def _transfer_rows(weight: Tensor, old_keys: Sequence[Hashable], new_keys: Sequence[Hashable]) -> Tensor:
    """The rows of `weight` in the order of `new_keys`, with zeros for a key that is not in `old_keys`."""
    old_index_by_key = {key: index for index, key in enumerate(old_keys)}
    shared_rows = [index for index, key in enumerate(new_keys) if key in old_index_by_key]
    new_weight = weight.new_zeros(len(new_keys), *weight.shape[1:])
    new_weight[shared_rows] = weight[[old_index_by_key[new_keys[index]] for index in shared_rows]]
    return new_weight


def adapt_to_tokenizer[Model: JetTreePreTrainedModel](model: Model, tokenizer: JetTokenizer) -> Model:
    """Return a copy of a translator or a classifier that has the vocabulary of `tokenizer`, for fine-tuning.

    Weights are carried over by the names of tokens and fields, and new ones start at zero. Extra features therefore
    leave every output unchanged until the model is trained.

    Args:
        model: It is not modified.
        tokenizer: The model's tokenizer, after `with_features` or `with_resonances`.
    """
    require_type("model", model, JetTreePreTrainedModel)
    require_type("tokenizer", tokenizer, JetTokenizer)
    definition = tokenizer.definition
    old_scheme = model.config.token_scheme
    for key in ("scheme", "order", "bins"):
        if definition[key] != old_scheme.definition[key]:
            raise JettokError(f"tokenizer differs from the model's in its {key}, so the weights cannot be carried over")

    config = deepcopy(model.config)
    config.tokens = definition
    config.vocab_size = tokenizer.vocab_size
    weights = model.state_dict()
    new_row_keys = _get_row_keys(tokenizer.token_scheme)
    for suffix, old_keys in _get_row_keys(old_scheme).items():
        for name in weights:
            if name.endswith(suffix):
                weights[name] = _transfer_rows(weights[name], old_keys, new_row_keys[suffix])
    adapted: Any = type(model)(config)
    adapted.to(model.device, model.dtype).train(model.training).load_state_dict(weights)
    if model.can_generate():
        adapted.generation_config = deepcopy(model.generation_config)
    return adapted

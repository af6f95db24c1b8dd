"""Token vectors that depend on the tokens' values, so that neighbouring bins and similar species stay close."""

import torch
from torch import Tensor, nn

from jettok.modeling.configuration_jet_tree import JetTreeConfig
from jettok.modeling.layers.inputs import InputSpec


class ValueEmbedding(nn.Module):
    """One table for the encoder's input, the decoder's input and the output.

    A token's vector is its learned row plus a learned function of its constant traits: sinusoids of its bin index, or
    its species' quantum numbers, mass and lifetime.
    """

    token_traits: Tensor

    def __init__(self, config: JetTreeConfig, spec: InputSpec) -> None:
        super().__init__()
        self.spec = spec
        self.tokens = nn.Embedding(sum(spec.field_sizes), config.hidden_size)
        field_count = sum(scale is not None for scale in spec.row_scales)
        self.traits = nn.Parameter(torch.empty(field_count, spec.token_traits.shape[1], config.hidden_size))
        self.register_buffer("token_traits", torch.empty(spec.token_traits.shape), persistent=False)

    @property
    def weight(self) -> Tensor:
        """The learned rows. transformers and PEFT read an embedding's size from this."""
        return self.tokens.weight

    def forward(self, ids: Tensor | None = None) -> Tensor:
        """The vectors of `ids`, or the whole table, (vocabulary, D). They have about unit length."""
        weight = self.tokens.weight
        if type(self.tokens) is not nn.Embedding:  # an adapter such as LoRA acts only through a call
            weight = self.tokens(torch.arange(len(weight), device=weight.device))
        trait_weights = iter(self.traits.unbind())
        field_traits = self.token_traits.to(weight.dtype).split(self.spec.field_sizes)
        fields = zip(weight.split(self.spec.field_sizes), field_traits, self.spec.row_scales, strict=True)
        table = torch.cat(
            [
                rows if scale is None else torch.addmm(rows, traits, next(trait_weights), beta=scale).to(rows.dtype)
                for rows, traits, scale in fields
            ]
        )
        return table if ids is None else nn.functional.embedding(ids, table)

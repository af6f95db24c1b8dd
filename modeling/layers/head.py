"""From hidden states to tokens, in two stages: which field comes next, and then which of its tokens.

The product is an ordinary distribution over the vocabulary, but the loss needs the logits of only the label's field:
a tenth of them. Links are scored against the constituents themselves, as a pointer. A leaf's bins are scored both
directly and by their distance from its constituent's, so copying a measurement takes no learning.

Axes: T positions, P positions at which one field is scored, D hidden size, V vocabulary.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, embedding, linear, log_softmax, nll_loss, pad

from jettok.modeling.configuration_jet_tree import JetTreeConfig
from jettok.modeling.layers.inputs import FieldInputs, InputSpec, LabelInputs, Memory
from jettok.modeling.layers.segments import pad_items, unpad_items

ANCHOR_RADIUS = 24  # bins to either side
ABSENT_LOG_PROBABILITY = -40.0  # of a link to a constituent that the jet lacks; finite, so that no loss is infinite


class FieldHead(nn.Module):
    def __init__(self, config: JetTreeConfig, spec: InputSpec) -> None:
        super().__init__()
        self.config = config
        self.spec = spec
        self.fields = nn.Linear(config.hidden_size, spec.output_field_count, bias=False)
        self.nearby = nn.ModuleList(
            nn.Linear(config.hidden_size, 2 * ANCHOR_RADIUS + 1, bias=False) for _ in spec.momentum_fields
        )
        if spec.link_field is not None:
            self.pointer_proj = nn.Linear(config.hidden_size, config.hidden_size, bias=False)
            self.pair_weights = nn.Linear(config.hidden_size, spec.pair_feature_count, bias=False)

    def _score_links(self, hidden: Tensor, inputs: FieldInputs, memory: Memory) -> Tensor:
        padding = inputs["jet_padding"]
        candidates = embedding(inputs["candidates"], memory.constituent_states, padding_idx=0)
        scores = unpad_items(pad_items(self.pointer_proj(hidden), padding) @ candidates.mT, padding).float()
        pair_weights = self.pair_weights(hidden).float().index_select(0, inputs["pair_rows"])
        pair_scores = (pair_weights * inputs["pair_features"]).sum(1)
        scores = (
            (scores * hidden.shape[1] ** -0.5)
            .flatten()
            .scatter_add(0, inputs["pair_score_index"], pair_scores)
            .view(scores.shape)
        )
        is_absent = (inputs["candidates"] == 0).index_select(0, padding["padded_index"] // padding["mask"].shape[1])
        return log_softmax(scores.masked_fill(is_absent, -1e9), 1).masked_fill(is_absent, ABSENT_LOG_PROBABILITY)

    def score_fields(self, hidden: Tensor) -> Tensor:
        """Log-probabilities of the fields, (T, fields)."""
        scores = log_softmax(self.fields(hidden).float(), 1)
        feature_count = len(self.spec.field_sizes) - self.spec.output_field_count
        return pad(scores, (0, feature_count), value=ABSENT_LOG_PROBABILITY) if feature_count else scores

    def score_tokens(self, field: int, hidden: Tensor, inputs: FieldInputs, memory: Memory) -> Tensor:
        """Log-probabilities among one field's tokens, (P, tokens); of links, only as many as the largest jet has."""
        if field == self.spec.link_field:
            return self._score_links(hidden, inputs, memory)
        logits = linear(hidden, memory.field_vectors[field]).float()
        if field in self.spec.momentum_fields:
            anchors = inputs["anchors"][:, None]
            bins = anchors + torch.arange(-ANCHOR_RADIUS, ANCHOR_RADIUS + 1, device=hidden.device)
            valid_bins = bins.clamp(0, logits.shape[1] - 1)
            nearby_scores = self.nearby[self.spec.momentum_fields.index(field)](hidden).float()
            logits = logits.scatter_add_(1, valid_bins, nearby_scores * ((bins == valid_bins) & (anchors >= 0)))
        return log_softmax(logits, 1)

    def forward(self, hidden: Tensor, field_inputs: list[FieldInputs], memory: Memory) -> Tensor:
        """Log-probabilities of all tokens, (T, V)."""
        columns = []
        for field, field_scores in enumerate(self.score_fields(hidden).split(1, 1)):
            scores = self.score_tokens(field, hidden, field_inputs[field], memory)
            if field == self.spec.link_field:
                scores = pad(scores, (0, self.spec.field_sizes[field] - scores.shape[1]), value=ABSENT_LOG_PROBABILITY)
            columns.append(field_scores + scores)
        return torch.cat(columns, 1)

    def get_training_weight(self, field: int) -> float:
        if field in (self.spec.flavour_field, self.spec.root_pt_field):
            return self.config.tag_weight
        return self.config.momentum_weight if field in self.spec.momentum_fields else 1.0

    def compute_field_losses(
        self, field: int, hidden: Tensor, indices: Tensor, inputs: FieldInputs, memory: Memory
    ) -> Tensor:
        """The cross-entropy among one field's tokens, (P)."""
        scores = self.score_tokens(field, hidden, inputs, memory)
        if field == self.spec.link_field:
            indices = indices.clamp(max=scores.shape[1])
            scores = pad(scores, (0, 1), value=ABSENT_LOG_PROBABILITY)
        return nll_loss(scores, indices, reduction="none")

    def compute_losses(self, hidden: Tensor, labels: LabelInputs, memory: Memory) -> Tensor:
        """The cross-entropy of `forward` at each of `labels["positions"]`, without computing all its logits.

        In training mode, the choice within a field has that field's weight.
        """
        hidden = hidden.index_select(0, labels["positions"])
        counts = [indices.shape[0] for indices in labels["indices"]]
        losses = list(cross_entropy(self.fields(hidden).float(), labels["fields"], reduction="none").split(counts))
        for field, field_hidden in enumerate(hidden.split(counts)):
            # A field with weights of its own is scored even without labels, so that every weight has a gradient.
            has_weights = field == self.spec.link_field or field in self.spec.momentum_fields
            if has_weights or (counts[field] and self.spec.field_sizes[field] > 1):
                token_losses = self.compute_field_losses(
                    field, field_hidden, labels["indices"][field], labels["field_inputs"][field], memory
                )
                weight = self.get_training_weight(field) if self.training else 1.0
                losses[field] = torch.add(losses[field], token_losses, alpha=weight)
        return torch.cat(losses)

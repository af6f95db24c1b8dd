"""Heads on the encoder for answers that would otherwise take many sampled trees.

Axes: J jets, C constituents of all jets, D hidden size.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy, linear

from jettok.modeling.configuration_jet_tree import JetTreeConfig
from jettok.modeling.layers.blocks import FeedForward, RMSNorm
from jettok.modeling.layers.inputs import DirectLabels, InputSpec, Memory
from jettok.modeling.layers.projection import scale_tensor
from jettok.modeling.layers.refinement_heads import RefinementHeads

VERTEX_SIZE = 32
# Weights in the training loss, beside 1 for a token.
TAU_MODE_WEIGHT = 6.0
VISIBLE_PT_WEIGHT = 2.0
ORIGIN_WEIGHT = 0.5
VERTEX_WEIGHT = 0.5


class DirectHeads(nn.Module):
    """`is_trained` is 1 if the last training step had these heads' loss. Otherwise they do not fit the encoder."""

    is_trained: Tensor

    def __init__(self, config: JetTreeConfig, spec: InputSpec) -> None:
        super().__init__()
        self.root_pt_field = spec.root_pt_field
        self.width_factor = config.width_factor
        self.jet_block = FeedForward(config, max(config.intermediate_size // 2, 1))
        self.jet_norm = RMSNorm(config)
        self.tau_modes = nn.Linear(config.hidden_size, spec.tau_mode_count)
        self.visible_pt_proj = nn.Linear(config.hidden_size, config.hidden_size, bias=False)
        self.origins = nn.Linear(config.hidden_size, spec.origin_count)
        self.vertex_proj = nn.Linear(config.hidden_size, VERTEX_SIZE, bias=False)
        self.vertex_score = nn.Linear(VERTEX_SIZE, 1)
        self.refinement = RefinementHeads() if config.refinement_heads else None
        self.register_buffer("is_trained", torch.zeros(1))

    def score_jets(self, memory: Memory) -> tuple[Tensor, Tensor]:
        """Logits of the tau decay mode, (J, modes), and of the visible pT in the root's pT bins, (J, tokens)."""
        headers = memory.node_states.index_select(0, memory.nodes["offsets"][:-1])
        hidden = scale_tensor(self.jet_norm(self.jet_block(headers)), self.width_factor)
        visible_pt = linear(self.visible_pt_proj(hidden), memory.field_vectors[self.root_pt_field])
        return self.tau_modes(hidden).float(), visible_pt.float()

    def score_constituents(self, memory: Memory, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """Logits of the origins, (C, origins), and that each of `pairs`, (2, ...), comes from one vertex."""
        hidden = scale_tensor(memory.constituent_states[1:], self.width_factor)
        first, second = nn.functional.embedding(pairs, self.vertex_proj(hidden)).unbind()
        return self.origins(hidden).float(), self.vertex_score(first * second)[..., 0].float()

    def skip_training_step(self) -> Tensor:
        """Mark the heads as untrained. Returns a zero that depends on their weights, as DDP requires of each step."""
        self.is_trained.zero_()
        return 0 * torch.stack([weight.sum() for weight in self.parameters()]).sum()

    def compute_losses(self, memory: Memory, labels: DirectLabels) -> Tensor:
        """Each jet's weighted sum of the heads' losses, (J)."""
        self.is_trained.fill_(1)
        tau_modes, visible_pt = self.score_jets(memory)
        origins, shares_vertex = self.score_constituents(memory, labels["track_pairs"])
        losses = TAU_MODE_WEIGHT * cross_entropy(tau_modes, labels["tau_modes"], reduction="none")
        losses = losses + VISIBLE_PT_WEIGHT * cross_entropy(visible_pt, labels["visible_pt_bins"], reduction="none")
        origin_losses = cross_entropy(origins, labels["origins"], reduction="none")
        vertex_losses = binary_cross_entropy_with_logits(
            shares_vertex, labels["shares_vertex"], labels["pair_weights"], reduction="none"
        )
        pair_jets = labels["constituent_jets"].index_select(0, labels["track_pairs"][0])
        losses = torch.index_add(losses, 0, labels["constituent_jets"], origin_losses, alpha=ORIGIN_WEIGHT)
        return torch.index_add(losses, 0, pair_jets, vertex_losses, alpha=VERTEX_WEIGHT)

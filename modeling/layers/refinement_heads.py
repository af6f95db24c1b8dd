"""Two small networks that refine a generated tree. `inference/refinement_features.py` computes their inputs."""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

LEAF_FEATURE_COUNT = 19
DECAY_FEATURE_COUNT = 31
HIDDEN_SIZE = 96
PT_SHIFT_SCALE = 0.1


class FittedNetwork(nn.Module):
    """Its tensors are buffers, because it is fitted to generated trees after training, and no loss reaches it."""

    def __init__(self, input_size: int, output_size: int) -> None:
        super().__init__()
        self.input_weight = nn.Buffer(torch.zeros(HIDDEN_SIZE, input_size))
        self.input_bias = nn.Buffer(torch.zeros(HIDDEN_SIZE))
        self.hidden_weight = nn.Buffer(torch.zeros(HIDDEN_SIZE, HIDDEN_SIZE))
        self.output_weight = nn.Buffer(torch.zeros(output_size, HIDDEN_SIZE))
        self.output_bias = nn.Buffer(torch.zeros(output_size))

    def forward(self, features: Tensor) -> Tensor:
        hidden = silu(linear(features.to(self.input_weight), self.input_weight, self.input_bias))
        hidden = hidden + silu(linear(hidden, self.hidden_weight))
        return linear(hidden, self.output_weight, self.output_bias).float()


class RefinementHeads(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.leaves = FittedNetwork(LEAF_FEATURE_COUNT, 4)
        self.decays = FittedNetwork(DECAY_FEATURE_COUNT, 1)

    @property
    def is_fitted(self) -> bool:
        return bool(self.decays.output_weight.any())

    def predict_corrections(self, features: Tensor, residuals: Tensor) -> Tensor:
        """What to add to each leaf's log pT, eta and phi. `residuals` is its constituent's minus its own."""
        fractions, pt_shift = self.leaves(features).split([3, 1], 1)
        return fractions * residuals.to(fractions) + nn.functional.pad(PT_SHIFT_SCALE * pt_shift, (0, 2))

    def score_decays(self, features: Tensor) -> Tensor:
        """The logit that the true tree has each decay, (decays)."""
        return self.decays(features)[:, 0]

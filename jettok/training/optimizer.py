"""Muon for the layers' matrices and AdamW for the rest, as one optimiser with one learning rate.

torch's own Muon always iterates in bfloat16, which is several times slower on most CPUs, and one matrix at a time.
"""

from collections import defaultdict
from typing import Any

import torch

from jettok.modeling.configuration_jet_tree import BASE_WIDTH
from jettok.training.settings import DEFAULT_LEARNING_RATE

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # Jordan et al.'s
NEWTON_SCHULZ_STEPS = 5
MOMENTUM = 0.95
ADAMW_UPDATE_RMS = 0.2  # Muon's updates are scaled to it, so that both share a learning rate


def orthogonalize_matrices(matrices: torch.Tensor) -> torch.Tensor:
    """Push all singular values of (batch, rows, columns), with rows <= columns, towards 1."""
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrices = matrices / matrices.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    matrices = matrices.bfloat16() if matrices.is_cuda else matrices
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=linear)
    return matrices


def _get_learning_rate_factor(model: Any, name: str, weight: torch.Tensor) -> float:
    if getattr(model.get_submodule(name.rpartition(".")[0]), "has_unit_weights", False):
        return BASE_WIDTH**0.5
    return 1.0 if weight.ndim == 1 or name.endswith("feature_proj.weight") else model.config.width_factor


class MuonAdamW(torch.optim.AdamW):
    """The optimiser of `jettok train`, for a jettok model, whose parametrization it honours.

    Under muP, rates fall with the root of the width: Muon's steps grow so, embeddings and the head's input shrink so.
    The norms' gains and the matrices that take a fixed number of features keep theirs. So do u-muP's unit weights,
    whose multiplier holds the width already.

    Args:
        lr: The learning rate at the base width.
        weight_decay: For Muon's matrices, whose names end in `_proj.weight`. The other weights have none.
    """

    def __init__(self, model: Any, lr: float = DEFAULT_LEARNING_RATE, weight_decay: float = 0.05) -> None:
        weights_by_group = defaultdict(list)
        for name, weight in model.named_parameters():
            if weight.requires_grad:
                uses_muon = name.endswith("_proj.weight")
                weights_by_group[uses_muon, _get_learning_rate_factor(model, name, weight)].append(weight)
        groups = [
            {"params": weights, "muon": uses_muon, "lr": lr * factor, "weight_decay": weight_decay / factor * uses_muon}
            for (uses_muon, factor), weights in sorted(weights_by_group.items(), key=lambda item: not item[0][0])
        ]
        super().__init__(groups, lr, betas=(0.9, 0.95), fused=True)
        self._step_supports_amp_scaling = False  # Muon would miss an overflow, so GradScaler must skip that step itself

    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for group in self.param_groups:
            if group["muon"]:
                self._apply_muon(group)
        super().step()
        return loss

    @torch.no_grad()
    def _apply_muon(self, group: dict[str, Any]) -> None:
        weights_by_shape = defaultdict(list)
        for weight in group["params"]:
            if weight.grad is not None:
                weights_by_shape[weight.shape].append(weight)
                if not self.state[weight]:  # AdamW looks for `step` when it loads a state
                    self.state[weight] = {"momentum": torch.zeros_like(weight), "step": torch.zeros(())}
        # One call for all matrices of a shape, since on a GPU the launches cost more than the arithmetic.
        for (row_count, column_count), weights in weights_by_shape.items():
            gradients = [weight.grad for weight in weights]
            momenta = [self.state[weight]["momentum"] for weight in weights]
            torch._foreach_lerp_(momenta, gradients, 1 - MOMENTUM)
            updates = torch.stack(gradients).lerp_(torch.stack(momenta), MOMENTUM)
            if row_count <= column_count:
                updates = orthogonalize_matrices(updates)
            else:
                updates = orthogonalize_matrices(updates.mT).mT
            step_size = ADAMW_UPDATE_RMS * group["lr"] * max(row_count, column_count) ** 0.5
            torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
            torch._foreach_add_(weights, updates.to(weights[0].dtype).contiguous().unbind(), alpha=-step_size)
            for weight in weights:
                weight.grad = None  # so that AdamW skips it

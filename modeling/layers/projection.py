"""The layers' matrices, with u-muP's scaling and its FP8 products.

Under u-muP the weights and the inputs of a product have unit size, and a fixed multiplier scales the output. So both
fit FP8 by a plain cast, and no tensor is measured first: a jet's result does not depend on its batch. The caller
applies the multiplier, so that an adapter such as LoRA is scaled like the weight that it is merged into.
"""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import ScalingType, linear, pad, scaled_mm

from jettok.modeling.configuration_jet_tree import JetTreeConfig

VALUE_DTYPE = torch.float8_e4m3fn
GRADIENT_DTYPE = torch.float8_e5m2
MAX_VALUE = torch.finfo(VALUE_DTYPE).max
TILE_SIZE = 16  # the FP8 kernel needs multiples of it


def has_fp8_kernel(tensor: Tensor) -> bool:
    """AMD's cards count as CUDA, and have other FP8 types."""
    return tensor.is_cuda and not torch.version.hip and torch.cuda.get_device_capability(tensor.device) >= (8, 9)


def scale_tensor(tensor: Tensor, factor: float) -> Tensor:
    return tensor if factor == 1 else tensor * factor


def _cast_to_fp8(values: Tensor) -> Tensor:
    return values.clamp(-MAX_VALUE, MAX_VALUE).to(VALUE_DTYPE)


def _pad_to_tiles(matrix: Tensor) -> Tensor:
    padded = pad(matrix.view(torch.uint8), (0, -matrix.shape[1] % TILE_SIZE, 0, -len(matrix) % TILE_SIZE))
    return padded.contiguous().view(matrix.dtype)


def _multiply_fp8(left: Tensor, right: Tensor, factor: float) -> Tensor:
    """`factor * left @ right.T` of two FP8 matrices, summed in float32."""
    if not has_fp8_kernel(left):
        return linear(left.float(), right.float()) * factor
    left_scale = (left.new_full((), factor, dtype=torch.float32), ScalingType.TensorWise)
    right_scale = (left.new_ones((), dtype=torch.float32), ScalingType.TensorWise)
    output = scaled_mm(
        _pad_to_tiles(left), _pad_to_tiles(right).T, *left_scale, *right_scale, output_dtype=torch.float32
    )
    return output[: len(left), : len(right)]


class _Fp8Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, multiplier: float) -> Tensor:
        ctx.multiplier = multiplier
        operands = (_cast_to_fp8(inputs), _cast_to_fp8(weight))
        ctx.save_for_backward(*operands)
        return _multiply_fp8(*operands, 1.0)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        # A mean loss spreads over the rows. The gain is divided out again, so packs and ranks add up as usual.
        # A gradient that overflows becomes infinite, where a loss scaler or the divergence check sees it.
        inputs, weight = ctx.saved_tensors
        gain = max(len(gradient), 1) * gradient.shape[1] ** 0.5 / ctx.multiplier
        gradient = (gradient * gain).to(GRADIENT_DTYPE)
        return _multiply_fp8(gradient, weight.T, 1 / gain), _multiply_fp8(gradient.T, inputs.T, 1 / gain), None


class Projection(nn.Linear):
    """A matrix whose output the caller scales by `multiplier`, which is 1 except under u-muP.

    Args:
        ends_branch: Whether the output joins the residual stream, which u-muP scales down with the depth.
    """

    def __init__(self, config: JetTreeConfig, in_features: int, out_features: int, ends_branch: bool = False) -> None:
        super().__init__(in_features, out_features, bias=False)
        self.has_unit_weights = config.parametrization == "umup"
        self.fp8 = config.fp8
        depth = config.num_encoder_layers + config.num_hidden_layers if ends_branch else 1
        self.multiplier = (in_features * depth) ** -0.5 if self.has_unit_weights else 1.0

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.fp8:
            return linear(inputs, self.weight)
        output = _Fp8Linear.apply(inputs.flatten(0, -2), self.weight, self.multiplier)
        device_type = inputs.device.type
        dtype = torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else inputs.dtype
        return output.to(dtype).unflatten(0, inputs.shape[:-1])

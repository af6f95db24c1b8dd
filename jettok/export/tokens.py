"""The compact scheme's source tokens, from padded constituents, in operations that ONNX has.

tests/export compares this with the tokenizer. ONNX Runtime has trigonometry only in float32; all else is float64.
"""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from jettok.physics.classes import CHARGED_HADRON, NEUTRAL_HADRON, UNKNOWN
from jettok.physics.pdg import ELECTRON, MUON, PHOTON
from jettok.tokenization.class_field import MAX_CHARGE, to_class_keys
from jettok.tokenization.compact import CompactScheme
from jettok.tokenization.feature_field import FeatureField
from jettok.tokenization.fields import BinnedField

CONSTITUENT_COLUMNS = ("pt", "eta", "phi", "pid", "charge", "d0", "d0_err", "dz", "dz_err")
CLASSES = (CHARGED_HADRON, UNKNOWN, ELECTRON, MUON, PHOTON, NEUTRAL_HADRON)  # any other id counts as the first
CHARGES = (np.nan, *range(-MAX_CHARGE, MAX_CHARGE + 1))


def compute_asinh(values: Tensor) -> Tensor:
    return values.sign() * (values.abs() + (values * values + 1).sqrt()).log()


def compute_atan2(y: Tensor, x: Tensor) -> Tensor:
    angle = (y / torch.where(x == 0, 1e-30, x)).float().atan().double()
    return angle + (x < 0) * torch.where(y < 0, -math.pi, math.pi).double()


def wrap_angles(angles: Tensor) -> Tensor:
    return angles - 2 * math.pi * (angles / (2 * math.pi) + 0.5).floor()


def encode_bins(field: BinnedField, values: Tensor) -> Tensor:
    """The token id of each value."""
    edges = torch.from_numpy(field.edges)
    indices = (values[..., None] >= edges[1:-1]).sum(-1)
    indices = torch.where(values < edges[0], field.underflow, indices)
    indices = torch.where(values > edges[-1], field.overflow, indices)
    return field.start + torch.where(values.isnan(), field.unknown, indices)


def encode_feature(field: FeatureField, values: Tensor) -> Tensor:
    """The token id of each value of an extra feature."""
    indices = ((values.float()[..., None] >= torch.from_numpy(field.lower_edges)).sum(-1) - 1).clamp(min=0)
    return field.start + torch.where(values.isnan(), field.unknown, indices)


def tabulate_class_tokens(scheme: CompactScheme) -> np.ndarray:
    """The token id of each pair of `CLASSES` and `CHARGES`."""
    pid, charge = np.array(list(product(CLASSES, CHARGES))).T
    keys = to_class_keys(pid.astype(np.int32), charge)
    tracks = scheme.track.find_indices(keys)
    return np.where(tracks >= 0, scheme.track.start + tracks, scheme.neutral.start + scheme.neutral.find_indices(keys))


@dataclass(frozen=True)
class SourceTokens:
    """Token ids: `header` is (J, 3 + jet features), and each of `leaves` is (J, C).

    `momenta` is (J, C, 3), and zero for padding.
    """

    header: Tensor
    leaves: dict[str, Tensor]
    momenta: Tensor


def get_input_columns(scheme: CompactScheme) -> dict[str, list[str]]:
    """The graph's inputs, with the names along their last axes."""
    columns = {
        "constituents": [*CONSTITUENT_COLUMNS, *(field.name for field in scheme.constituent_features)],
        "merges": ["first", "second"],
        "jet_features": [field.name for field in scheme.jet_features],
    }
    return {name: names for name, names in columns.items() if names}


def encode_constituents(
    scheme: CompactScheme, constituents: Tensor, class_tokens: Tensor, jet_features: Tensor | None = None
) -> SourceTokens:
    """`constituents` is (J, C, columns), and all zero for padding. `get_input_columns` names the columns."""
    columns = dict(zip(get_input_columns(scheme)["constituents"], constituents.double().unbind(2), strict=True))
    pt = columns["pt"]
    eta = columns["eta"]
    phi = columns["phi"]
    directions = [phi.float().cos().double(), phi.float().sin().double(), (eta.exp() - (-eta).exp()) / 2]
    momenta = pt[..., None] * torch.stack(directions, 2)
    px, py, pz = momenta.sum(1, keepdim=True).unbind(2)
    jet_pt = (px * px + py * py).sqrt()
    jet_eta = compute_asinh(pz / jet_pt)
    jet_phi = compute_atan2(py, px)
    header = [encode_bins(*pair) for pair in zip(scheme.header, (jet_pt, jet_eta, jet_phi), strict=True)]
    axis_pt, axis_eta, axis_phi = (
        torch.from_numpy(field.values)[ids - field.start] for field, ids in zip(scheme.header, header, strict=True)
    )

    class_index = (columns["pid"].abs()[..., None] == torch.tensor(CLASSES)).long() * torch.arange(len(CLASSES))
    charge = columns["charge"]
    charge_index = torch.where(charge.isnan(), 0, charge.clamp(-MAX_CHARGE, MAX_CHARGE) + MAX_CHARGE + 1).long()
    leaves = {
        "class": class_tokens[class_index.sum(2) * len(CHARGES) + charge_index],
        "z": encode_bins(scheme.z, pt / axis_pt),
        "eta": encode_bins(scheme.eta, eta - axis_eta),
        "phi": encode_bins(scheme.phi, wrap_angles(phi - axis_phi)),
    }
    has_others = (pt > 0).sum(1, keepdim=True) > 1  # a single track is the axis, whatever the rounding
    for field, is_flipped in ((scheme.d0, wrap_angles(phi - jet_phi) < 0), (scheme.dz, eta > jet_eta)):
        error = columns[f"{field.name}_err"]
        significance = columns[field.name] / torch.where(error > 0, error, torch.nan)
        leaves[field.name] = encode_bins(field, torch.where(is_flipped & has_others, -significance, significance))
    for feature in scheme.constituent_features:
        leaves[feature.name] = encode_feature(feature, columns[feature.name])
    if jet_features is not None:
        header += [encode_feature(*pair) for pair in zip(scheme.jet_features, jet_features.split(1, 1), strict=True)]
    return SourceTokens(torch.cat(header, 1), leaves, momenta)

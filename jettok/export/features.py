"""The features of `modeling/features` that a tagger needs, on padded tensors and in operations that ONNX has.

The numba kernels there are the definition, and tests/export compares every column with them. `history.py` has the axes.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import one_hot

from jettok.export.history import History, gather_slots, pad_to_slots
from jettok.export.tokens import SourceTokens, compute_asinh, compute_atan2
from jettok.modeling.features import source
from jettok.modeling.features.columns import NODE_FEATURES, STEP_FEATURES
from jettok.modeling.features.kinematics import EPSILON
from jettok.modeling.features.token_table import CLASS_COUNT, PHOTON_CLASS, TRACK_CLASS

TOKEN_PROPERTIES = ("value", "mass", "cos", "sin", "charge", "particle_class")

Features = dict[str, Tensor]


@dataclass(frozen=True)
class Leaves:
    """The constituents as their tokens decode, (J, C), with a last axis for `p4` and `classes`."""

    is_present: Tensor
    classes: Tensor  # one-hot; all zero for padding
    p4: Tensor
    pt: Tensor
    eta: Tensor
    phi: Tensor
    charge: Tensor
    d0: Tensor
    dz: Tensor
    jet_pt: Tensor  # (J, 1)
    jet_eta: Tensor


def _scale_log(values: Tensor, reference: float) -> Tensor:
    return 0.6 * ((values + EPSILON) / reference).log()


def _compute_norm(x: Tensor, y: Tensor) -> Tensor:
    return (x * x + y * y).sqrt()


def compute_energy(momenta: Tensor, mass: Tensor) -> Tensor:
    return ((momenta * momenta).sum(-1) + mass * mass).sqrt()


def _compute_mass(p4: Tensor) -> Tensor:
    px, py, pz, energy = p4.unbind(-1)
    return (energy * energy - px * px - py * py - pz * pz).clamp(min=0).sqrt()


def _to_pt_eta_phi(p4: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    px, py, pz, _ = p4.unbind(-1)
    pt = _compute_norm(px, py)
    return pt, compute_asinh(pz / (pt + EPSILON)), compute_atan2(py, px)


def _stack_features(features: Features, record: np.dtype, mask: Tensor) -> Tensor:
    """Order `features` as the columns of `record`, on a new last axis. Absent columns are zero."""
    columns = []
    for name in record.names or ():
        shape = (*mask.shape, *(record[name].shape or (1,)))
        columns.append(features[name].float().reshape(shape) if name in features else torch.zeros(shape))
    return torch.where(mask[..., None], torch.cat(columns, -1), 0.0)


def decode_leaves(tokens: SourceTokens, properties: dict[str, Tensor], is_present: Tensor) -> Leaves:
    """`properties` has a value of each of `TOKEN_PROPERTIES` for each token id."""
    ids = tokens.leaves
    values = properties["value"]
    jet_pt = values[tokens.header[:, :1]].clamp(min=1e-3)
    pt = (values[ids["z"]] * jet_pt).clamp(min=1e-9)
    transverse_mass = _compute_norm(pt, properties["mass"][ids["class"]])
    components = [
        scale * properties[name][ids[field]]
        for scale, name, field in (
            (pt, "cos", "phi"),
            (pt, "sin", "phi"),
            (transverse_mass, "sin", "eta"),
            (transverse_mass, "cos", "eta"),
        )
    ]
    classes = one_hot(properties["particle_class"][ids["class"]].long(), CLASS_COUNT) * is_present[..., None]
    return Leaves(
        is_present=is_present,
        classes=classes.double(),
        p4=torch.stack(components, 2) * is_present[..., None],
        pt=pt,
        eta=values[ids["eta"]],
        phi=values[ids["phi"]],
        charge=properties["charge"][ids["class"]] * is_present,
        d0=values[ids["d0"]] * classes[..., TRACK_CLASS],
        dz=values[ids["dz"]] * classes[..., TRACK_CLASS],
        jet_pt=jet_pt,
        jet_eta=values[tokens.header[:, 1:2]],
    )


def _describe_subjets(leaves: Leaves, history: History) -> tuple[Features, Tensor]:
    """Also returns each subjet's four-momentum."""
    is_displaced = (_compute_norm(leaves.d0, leaves.dz) > source.MIN_DISPLACED_SIGNIFICANCE) & (
        leaves.d0 + leaves.dz > 0
    )
    significance = compute_asinh(leaves.d0 / 2) + compute_asinh(leaves.dz / 2)
    parts = [
        leaves.p4,
        leaves.p4 * is_displaced[..., None],
        leaves.classes * leaves.pt[..., None],
        leaves.classes,
        torch.stack([leaves.charge, is_displaced.double(), significance], 2),
    ]
    sums = history.sum_descendants(pad_to_slots(torch.cat(parts, 2)))
    p4, displaced_p4, class_pt, class_count, scalars = sums.split([part.shape[2] for part in parts], 2)
    charge, displaced_count, significance_sum = scalars.unbind(2)
    pt, eta, phi = _to_pt_eta_phi(p4)
    mass = _compute_mass(p4)
    scalar_pt = class_pt.sum(2) + 1e-9
    features = {
        "log_pt": _scale_log(pt, 5.0),
        "log_pt_fraction": _scale_log(pt / leaves.jet_pt, 0.1),
        "pt_fraction": 2 * (pt / leaves.jet_pt).clamp(max=2),
        "eta": compute_asinh(10 * eta) / 2,
        "phi": compute_asinh(10 * phi) / 2,
        "log_axis_distance": _scale_log(_compute_norm(eta, phi), 0.1),
        "log_mass": _scale_log(mass + 0.05, 1.0),
        "detector_eta": (eta + leaves.jet_eta).abs().clamp(max=3) - 1,
        "class_pt_fraction": class_pt / scalar_pt[..., None],
        "class_count": class_count.log1p(),
        "charge": compute_asinh(charge),
        "displaced_count": displaced_count.log1p(),
        "significance_sum": compute_asinh(significance_sum / 2),
        "displaced_mass": _compute_mass(displaced_p4).log1p(),
        "displaced_pt_fraction": 2 * _compute_norm(displaced_p4[..., 0], displaced_p4[..., 1]) / scalar_pt,
        "mass": mass.log1p(),
        "log_jet_pt": _scale_log(leaves.jet_pt, 50.0).expand_as(pt),
    }
    return features, p4


def _describe_splittings(p4: Tensor, history: History) -> Features:
    pt, eta, phi = _to_pt_eta_phi(p4)
    sibling_pt, sibling_eta, sibling_phi = _to_pt_eta_phi(gather_slots(p4, history.siblings))
    angle = _compute_norm(eta - sibling_eta, phi - sibling_phi)
    features = {
        "log_splitting_angle": _scale_log(angle, 0.1),
        "log_kt": _scale_log(torch.minimum(pt, sibling_pt) * angle, 0.3),
        "pt_balance": 2 * pt / (pt + sibling_pt + 1e-9) - 1,
        "log_parent_mass": _scale_log(_compute_mass(p4).gather(1, history.parents) + 0.05, 1.0),
        "depth": (history.ancestors.sum(2) - 1).clamp(min=1).log() - 1,
        "has_sibling": torch.ones_like(pt),
    }
    return {name: torch.where(history.parents > 0, values, 0.0) for name, values in features.items()}


def _score_mass(mass: Tensor, expected_mass: float, relative_width: float, mask: Tensor) -> Tensor:
    pull = (mass - expected_mass) / (relative_width * expected_mass)
    return torch.where(mask, 1 / (1 + pull * pull), 0.0)


def _describe_constituents(leaves: Leaves) -> Features:
    """Pair tensors are (J, C, other constituent)."""
    index = torch.arange(leaves.pt.shape[1])
    is_other = leaves.is_present[:, None] & (index[:, None] != index)
    distance = _compute_norm(leaves.eta[..., None] - leaves.eta[:, None], leaves.phi[..., None] - leaves.phi[:, None])
    mass = _compute_mass(leaves.p4[:, :, None] + leaves.p4[:, None])
    is_photon = leaves.classes[..., PHOTON_CLASS] > 0
    pi0_scores = 2 * _score_mass(mass, source.PI0_MASS, 0.3, is_other & is_photon[..., None] & is_photon[:, None])
    pi0_score = pi0_scores.amax(2)
    partner_pt = leaves.pt.gather(1, pi0_scores.argmax(2))
    is_opposite = leaves.charge[..., None] * leaves.charge[:, None] < 0
    is_of_class = is_other[..., None] & (leaves.classes[:, None] > 0)
    is_nearby = is_other & (distance < torch.tensor(source.NEARBY_RADIUS, dtype=torch.float64))
    return {
        "pi0_score": pi0_score,
        "pi0_partner_pt": torch.where(pi0_score > 0, (partner_pt / leaves.pt).log(), 0.0),
        "k_short_score": _score_mass(mass, source.K_SHORT_MASS, 0.08, is_opposite).amax(2),
        "rho_score": _score_mass(mass, source.RHO_MASS, 0.15, is_opposite).amax(2),
        "nearest_distance": _scale_log(torch.where(is_of_class, distance[..., None].clamp(max=1), 1.0).amin(2), 0.15),
        "pt_rank": (is_other & (leaves.pt[:, None] > leaves.pt[..., None])).double().sum(2).log1p() - 1,
        "nearby_pt": ((is_nearby * leaves.pt[:, None]).sum(2) / leaves.pt).log1p(),
        "log_abs_eta": _scale_log(leaves.eta.abs(), 0.05),
        "log_abs_phi": _scale_log(leaves.phi.abs(), 0.05),
        "d0": compute_asinh(leaves.d0) / 2,
        "dz": compute_asinh(leaves.dz) / 2,
        "significance": _compute_norm(leaves.d0, leaves.dz).log1p(),
        "impact_angle": compute_atan2(leaves.dz.abs(), leaves.d0.abs()),
    }


def describe_nodes(leaves: Leaves, history: History) -> Tensor:
    """`NODE_FEATURES` of each slot, (J, N, features)."""
    features, p4 = _describe_subjets(leaves, history)
    features |= _describe_splittings(p4, history)
    features |= {name: pad_to_slots(values) for name, values in _describe_constituents(leaves).items()}
    return _stack_features(features, NODE_FEATURES, history.is_node)


def describe_first_step(leaves: Leaves) -> Tensor:
    """`STEP_FEATURES` at the start token, where no constituent is used yet, (J, features)."""
    jet_pt = leaves.jet_pt[:, 0]
    ones = torch.ones_like(jet_pt)
    class_pt = (leaves.classes * leaves.pt[..., None]).sum(1)
    features = {
        "has_no_product": ones,
        "missing_pt_fraction": float(np.tanh(2)) * ones,
        "missing_pt": compute_asinh(jet_pt) / 2,
        "unused_pt_fraction": (2 * class_pt / leaves.jet_pt).clamp(max=4),
        "unused_count": leaves.classes.sum(1).log1p(),
        "log_hardest_unused_pt": _scale_log((leaves.pt * leaves.is_present).amax(1), 3.0),
    }
    return _stack_features(features, STEP_FEATURES, ones > 0)

"""The compact scheme's energy constraint: no leaf may raise the invariant mass of an open decay above its limit.

Tokens give only the bounds of a leaf's momentum, so the constraint uses a lower bound. The product of two four-momenta,

    p . q = (mT_p mT_q - pT_p pT_q) + mT_p mT_q (cosh dy - 1) + pT_p pT_q (1 - cos dphi),

has one non-negative term for each of a leaf's three tokens, and each term is minimized over both leaves' bounds.
"""

import numpy as np
from numba import njit

from jettok.modeling.constraints.completion import Record
from jettok.modeling.constraints.conservation import KEV_PER_GEV

PT, ETA, PHI = range(3)
MAX_TRACKED_LEAVES = 48  # per primary particle; omitting later leaves only loosens the bound
MASS_SQUARED_TOLERANCE = 1.002  # a factor, for float32 momenta
MAX_RAPIDITY = 1e3
UNTESTED, ALLOWED, FORBIDDEN = range(3)

# Momenta and masses are in GeV.
LEAF_BOUNDS = np.dtype(
    [
        (name, np.float64)
        for name in (
            *("mass", "min_pt", "max_pt", "min_mt", "max_mt"),
            *("min_rapidity", "max_rapidity", "phi", "phi_half_width"),
        )
    ]
)


@njit(cache=True, inline="always")
def set_bounds(leaf: Record, quantity: int, low: float, high: float, jet_pt: float, jet_eta: float) -> None:
    """Bound a quantity of `leaf` by the bin edges `low` and `high`. Bounding its pT resets its direction."""
    if quantity == PT:
        leaf["min_pt"] = low * jet_pt
        leaf["max_pt"] = high * jet_pt
        leaf["min_mt"] = np.sqrt(leaf["min_pt"] ** 2 + leaf["mass"] ** 2)
        leaf["max_mt"] = np.sqrt(leaf["max_pt"] ** 2 + leaf["mass"] ** 2)
        leaf["min_rapidity"] = -MAX_RAPIDITY
        leaf["max_rapidity"] = MAX_RAPIDITY
        leaf["phi"] = 0.0
        leaf["phi_half_width"] = np.pi
    elif quantity == ETA:
        low += jet_eta
        high += jet_eta
        if leaf["mass"] > 0:  # sinh y = (pT / mT) sinh eta
            min_ratio = leaf["min_pt"] / leaf["min_mt"]
            max_ratio = leaf["max_pt"] / leaf["max_mt"]
            low = np.arcsinh(np.sinh(low) * (min_ratio if low > 0 else max_ratio))
            high = np.arcsinh(np.sinh(high) * (max_ratio if high > 0 else min_ratio))
        leaf["min_rapidity"] = low
        leaf["max_rapidity"] = high
    else:
        leaf["phi"] = (low + high) / 2
        leaf["phi_half_width"] = (high - low) / 2


@njit(cache=True, inline="always")
def _compute_min_dot_product(p: Record, q: Record) -> float:
    # With a = mT + pT and b = mT - pT = m^2 / a, the first term is (a_p b_q + b_p a_q) / 2.
    p_over_q = (p["min_mt"] + p["min_pt"]) * q["mass"] ** 2 / (q["max_mt"] + q["max_pt"])
    q_over_p = (q["min_mt"] + q["min_pt"]) * p["mass"] ** 2 / (p["max_mt"] + p["max_pt"])
    dy_squared = max(p["min_rapidity"] - q["max_rapidity"], q["min_rapidity"] - p["max_rapidity"], 0.0) ** 2
    dphi = abs(p["phi"] - q["phi"])
    dphi = max(min(dphi, 2 * np.pi - dphi) - p["phi_half_width"] - q["phi_half_width"], 0.0)
    return (  # The series of cosh and sin are truncated where they are lower bounds.
        max((p_over_q + q_over_p) / 2, p["mass"] * q["mass"])
        + p["min_mt"] * q["min_mt"] * dy_squared * (1 / 2 + dy_squared * (1 / 24 + dy_squared / 720))
        + p["min_pt"] * q["min_pt"] * 2 * (dphi / 2 - dphi**3 / 48) ** 2
    )


@njit(cache=True, inline="always")
def compute_mass_ratio(stack: np.ndarray, depth: int, leaves: np.ndarray, leaf_index: int, commit: bool) -> float:
    """The maximum of (mass / mass limit)^2 over the decays `stack[1 : depth + 1]`, with `leaves[leaf_index]` added.

    With `commit`, the leaf stays in each decay's `min_mass_squared`.
    """
    leaf = leaves[leaf_index]
    increase = leaf["mass"] ** 2
    max_ratio = 0.0
    other_index = leaf_index
    for level in range(depth, 0, -1):
        node = stack[level]
        while other_index > node["first_leaf"]:
            other_index -= 1
            increase += 2 * _compute_min_dot_product(leaf, leaves[other_index])
        max_ratio = max(max_ratio, (node["min_mass_squared"] + increase) / (node["max_mass"] / KEV_PER_GEV) ** 2)
        if commit:
            node["min_mass_squared"] += increase
    return max_ratio


@njit(cache=True)
def allow_bins(
    allowed: np.ndarray,
    edges: np.ndarray,
    quantity: int,
    stack: np.ndarray,
    depth: int,
    leaves: np.ndarray,
    leaf_index: int,
    jet_pt: float,
    jet_eta: float,
) -> None:
    """Set `allowed` for the bins that `leaves[leaf_index]` may take, or if none passes, for those nearest to passing.

    The bound is convex in each quantity, so bisection decides whole ranges of bins at once.
    """

    def compute_range_ratio(first: int, last: int) -> float:
        set_bounds(leaves[leaf_index], quantity, edges[first], edges[last + 1], jet_pt, jet_eta)
        return compute_mass_ratio(stack, depth, leaves, leaf_index, False)

    bin_count = len(edges) - 1
    results = np.full(bin_count, UNTESTED, np.int8)

    def is_allowed(index: int) -> bool:
        if results[index] == UNTESTED:
            results[index] = ALLOWED if compute_range_ratio(index, index) <= MASS_SQUARED_TOLERANCE else FORBIDDEN
        return results[index] == ALLOWED

    any_allowed = False
    # In phi the bound is only piecewise convex, so the search starts from quarters.
    pending = [(quarter * bin_count // 4, (quarter + 1) * bin_count // 4 - 1) for quarter in range(4)]
    while pending:
        first, last = pending.pop()
        if first > last:
            continue
        allowed_end_count = is_allowed(first) + is_allowed(last)
        if allowed_end_count == 2:
            allowed[first : last + 1] = True
            any_allowed = True
        elif allowed_end_count == 1 or (
            last > first + 1 and compute_range_ratio(first, last) <= MASS_SQUARED_TOLERANCE
        ):
            middle = (first + last) // 2  # both halves include it, so that one evaluation serves both
            pending.append((first, middle))
            pending.append((middle + (last == first + 1), last))
    if not any_allowed:
        ratios = np.empty(bin_count)
        for index in range(bin_count):
            ratios[index] = compute_range_ratio(index, index)
        min_ratio = ratios.min()
        for index in range(bin_count):
            allowed[index] = ratios[index] <= min_ratio * MASS_SQUARED_TOLERANCE

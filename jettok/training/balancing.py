"""Fits the factors of `--balance-classes` and `--reweight` to the training jets, in one pass over the shards."""

from typing import NamedTuple

import awkward as ak
import numpy as np

from jettok.data.reweighting import ClassBinning, Reweighting, compute_cell_factors
from jettok.data.weights import WeightNormalizer
from jettok.errors import JettokError
from jettok.progress import show_progress
from jettok.storage.coverage import has_supported_size
from jettok.storage.parquet import to_table
from jettok.storage.shards import Shard


class FittedReweighting(NamedTuple):
    """`effective_count` is (sum w)^2 / sum w^2 of the final weights, over the jets that have a class."""

    reweighting: Reweighting
    effective_count: float
    messages: list[str]


def _sum_weight_powers(shards: list[Shard], binning: ClassBinning, normalizer: WeightNormalizer | None) -> np.ndarray:
    """Return the usable jets' count, sum of weights and sum of squared weights, of shape (3, classes, bins)."""
    sums = np.zeros((3, *binning.shape))
    with show_progress("reweighting") as bar:
        for shard_index, shard in enumerate(shards):
            bar.set_count(shard_index, len(shards))
            for jets in shard.read():
                weights = np.ones(len(jets))
                if normalizer:
                    weights = normalizer.scale_weights(to_table(jets[["file", "weight"]]))
                is_usable = has_supported_size(ak.to_numpy(ak.num(jets["reco"]))) & np.isfinite(weights)
                cells = binning.find_cells(jets)[is_usable]
                sums += [binning.sum_by_cell(cells, weights[is_usable] ** power) for power in range(3)]
    return sums


def fit_reweighting(
    shards: list[Shard], binning: ClassBinning, balance: bool, normalizer: WeightNormalizer | None
) -> FittedReweighting:
    """Fit a factor for each cell of `binning`.

    Args:
        balance: Give each class the same total weight. If False, each keeps its own.
        normalizer: The sums of the shards' event weights, or None to ignore those weights.
    """
    jet_counts, weight_sums, square_sums = _sum_weight_powers(shards, binning, normalizer)
    class_names = binning.classes.get_class_names()
    variables = " and ".join(binning.edges_by_variable)
    for name, class_sum in zip(class_names, weight_sums.sum(axis=1), strict=True):
        if class_sum <= 0:
            raise JettokError(f"the weights of class {name} add up to {class_sum:.3g}: remove it with --cut")
    if not (weight_sums > 0).all(axis=0).any():
        raise JettokError(f"cannot reweight in {variables}: no bin has jets of all classes ({', '.join(class_names)})")
    factors = compute_cell_factors(weight_sums, balance)
    final_sums = (factors * weight_sums).sum(axis=1)
    effective_counts = final_sums**2 / (factors**2 * square_sums).sum(axis=1)
    messages = [f"the classes get one distribution in {variables}, in {binning.shape[1]} bins"] if variables else []
    if zero_count := int(jet_counts[factors == 0].sum()):
        messages.append(f"{zero_count:,} jets do not count: some class has no positive weight in their bin")
    for index, name in enumerate(class_names):
        messages.append(
            f"class {name} has {final_sums[index] / final_sums.sum():.1%} of the weight, "
            f"and effectively {effective_counts[index]:,.0f} of its {jet_counts[index].sum():,.0f} jets"
        )
    effective_count = final_sums.sum() ** 2 / (factors**2 * square_sums).sum()
    return FittedReweighting(Reweighting(binning, factors), float(effective_count), messages)

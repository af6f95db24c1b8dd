import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jettok
from jettok.data.packers import PACKERS, OversizeWarning


@pytest.mark.parametrize("packer", PACKERS)
@given(
    lengths=st.lists(st.tuples(st.integers(1, 60), st.integers(1, 60)), max_size=80),
    limits=st.builds(jettok.PackLimits, st.integers(40, 200), st.integers(40, 200), st.integers(1, 9)),
)
def test_every_jet_is_packed_once_within_the_limits(packer, lengths, limits):
    source_lengths, target_lengths = np.array(lengths, int).reshape(-1, 2).T
    is_oversize = (source_lengths > limits.source_tokens) | (target_lengths > limits.target_tokens)
    with warnings.catch_warnings(record=True, action="always") as caught:
        packs = jettok.plan_packs(source_lengths, target_lengths, limits, packer).to_lists("jet")
    assert any(warning.category is OversizeWarning for warning in caught) == is_oversize.any()
    assert sorted(jet for pack in packs for jet in pack) == list(range(len(lengths)))
    for pack in packs:
        assert 1 <= len(pack) <= limits.jets
        if len(pack) > 1:
            assert source_lengths[pack].sum() <= limits.source_tokens
            assert target_lengths[pack].sum() <= limits.target_tokens


def test_histogram_packers_choose_the_emptiest_or_the_fullest_pack():
    lengths = np.array([2, 7, 5])
    limits = jettok.PackLimits(10, 10)
    assert jettok.plan_packs(lengths, lengths, limits, "shortest-first").to_lists("jet") == [[1], [0, 2]]
    assert jettok.plan_packs(lengths, lengths, limits, "longest-first").to_lists("jet") == [[0, 1], [2]]


def test_the_default_packer_fills_both_sides(compact, jets):
    encoded = compact(jets, text_target=jets)
    indices = np.random.default_rng(0).integers(len(jets), size=50_000)
    source_lengths = np.array([len(ids) for ids in encoded["input_ids"]])[indices]
    target_lengths = np.array([len(ids) for ids in encoded["labels"]])[indices]
    limits = jettok.PackLimits(round(4096 * source_lengths.sum() / target_lengths.sum()), 4096)
    assert target_lengths.sum() / (4096 * len(jettok.plan_packs(source_lengths, target_lengths, limits))) > 0.99

"""Condition tokens at the start of compact source sequences."""

import awkward as ak
import numpy as np
import pytest

import jettok
from jettok.modeling.constraints.state import ConstraintState
from jettok.tokenization import pretraining
from jettok.tokenization.codec import encode_jets, prepend_conditions

CONDITION_IDS = np.array([[8, 12], [0, 0], [0, 10], [11, 0]])


@pytest.fixture
def sources(compact, jets):
    return encode_jets(compact.token_scheme, jets[:4], "reco")


def test_conditions_take_the_first_spare_ids(compact):
    assert compact.token_scheme.condition_ids == {"cms": 8, "atlas": 9, "fcc-ee": 10, "particle": 11, "no-mpi": 12}
    assert compact.decode([7, 8, 12, 13]) == "<classify> <cms> <no-mpi> <spare5>"


def test_prepend_conditions_skips_zeros(sources):
    prefixes = [[8, 12], [], [10], [11]]
    expected = [prefix + ids for prefix, ids in zip(prefixes, sources.to_lists("id"), strict=True)]
    assert prepend_conditions(sources, CONDITION_IDS).to_lists("id") == expected
    with pytest.raises(jettok.JettokError, match=r"condition_ids must have shape \(4, k\).* not \(4, 3\)"):
        prepend_conditions(sources, np.full((4, 3), 8))


def test_detector_starts_only_the_reco_sequences(compact, jets):
    plain = compact(jets[:3], text_target=jets[:3])
    conditioned = compact(jets[:3], text_target=jets[:3], detector="atlas")
    assert conditioned["input_ids"] == [[9, *ids] for ids in plain["input_ids"]]
    assert conditioned["labels"] == plain["labels"]
    assert compact(compact.batch_decode(conditioned["input_ids"]))["input_ids"] == conditioned["input_ids"]


def test_invalid_detectors_are_refused(compact, jets):
    with pytest.raises(jettok.JettokError, match=r"detector must be one of 'cms', .* not 'CMS'"):
        compact(jets[:1], detector="CMS")
    with pytest.raises(jettok.JettokError, match="this one has none"):
        jettok.JetTokenizer("verbose")(jets[:1], detector="cms")
    with pytest.raises(jettok.JettokError, match="text is None"):
        compact(text_target=jets[:1], detector="cms")
    with pytest.raises(jettok.JettokError, match="conflicts with the condition tokens"):
        compact(compact.decode(compact(jets[0], detector="cms")["input_ids"]), detector="atlas")


def test_conditions_change_neither_trees_nor_constraints(compact, jets, sources):
    scheme = compact.token_scheme
    conditioned = prepend_conditions(sources, CONDITION_IDS)
    assert scheme.source.has_valid_prefix(conditioned).all()
    labels = compact(text_target=jets[:4])["input_ids"]
    plain_ids = sources.to_lists("id")
    conditioned_ids = conditioned.to_lists("id")
    assert ak.all(compact.decode_trees(conditioned_ids).px == compact.decode_trees(plain_ids).px)
    assert ak.all(compact.decode_trees(labels, conditioned_ids).px == compact.decode_trees(labels, plain_ids).px)

    states = [ConstraintState(scheme, sequences, max_tokens=100) for sequences in (sources, conditioned)]
    for state in states:
        for position in range(2):
            state.advance(np.array([ids[position] for ids in labels]))
    assert np.array_equal(*(state.get_allowed_tokens() for state in states))


def test_a_third_or_later_condition_is_a_syntax_error(compact, sources):
    ids = sources.to_lists("id")[0]
    with pytest.raises(jettok.JettokError, match="'<particle>' at position 2"):
        compact.decode_trees([8, 12, 11, *ids])
    with pytest.raises(jettok.JettokError, match="'<cms>' at position 1"):
        compact.decode_trees([ids[0], 8, *ids[1:]])
    three_conditions = prepend_conditions(prepend_conditions(sources, CONDITION_IDS), np.full((4, 1), 9))
    assert compact.token_scheme.source.has_valid_prefix(three_conditions).tolist() == [False, True, True, True]


def test_pretraining_keeps_conditions_before_the_task_token(compact, sources):
    scheme = compact.token_scheme
    conditioned = prepend_conditions(sources, CONDITION_IDS)
    for make_pairs in (
        lambda sequences: pretraining.make_generation_pairs(scheme, sequences),
        lambda sequences: pretraining.make_masked_pairs(scheme, sequences, np.random.default_rng(0)),
    ):
        plain_sources, plain_targets = make_pairs(sources)
        task_sources, targets = make_pairs(conditioned)
        assert task_sources.to_lists("id") == prepend_conditions(plain_sources, CONDITION_IDS).to_lists("id")
        assert targets.to_lists("id") == plain_targets.to_lists("id")
        assert scheme.source.has_valid_prefix(task_sources).all()
    trees = pretraining.decode_generated_trees(scheme, *pretraining.make_generation_pairs(scheme, conditioned))
    assert trees["px"].tolist() == ak.flatten(compact.decode_trees(sources.to_lists("id")).px).tolist()

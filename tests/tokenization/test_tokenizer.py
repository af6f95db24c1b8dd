import copy
import json
import pickle
import warnings

import awkward as ak
import datasets
import numpy as np
import pytest
import tokenizers
from conftest import read_shards
from hypothesis import given
from hypothesis import strategies as st
from measure_tokens import RoundTripErrors, compute_round_trip_errors

import jettok
from jettok.jagged import Jagged
from jettok.jets.definition import JetDefinition
from jettok.simulation.processes import Simulation
from jettok.storage.shard_builder import simulate_shards
from jettok.storage.shards import to_table
from jettok.tokenization.fields import OutOfRangeWarning
from jettok.tokenization.syntax import UNK
from jettok.trees.schema import NODE_DTYPES, use_float64_momenta
from jettok.trees.traversal import get_leaf_mask
from jettok.trees.vectors import attach_vector_behavior, remove_vector_behavior

MAX_ERRORS = RoundTripErrors(leaf_pt=0.025, direction=0.004, jet_pt=0.01, jet_mass=0.015)


def to_jagged(trees):
    return Jagged.from_awkward(trees, use_float64_momenta(NODE_DTYPES))


def assert_errors_below(original, decoded, max_errors):
    np.testing.assert_array_less(compute_round_trip_errors(to_jagged(original), to_jagged(decoded)), max_errors)


def run_round_trip(tokenizer, jets):
    """The decoded reco and truth trees."""
    encoded = tokenizer(jets, text_target=jets)
    reco = tokenizer.decode_trees(encoded["input_ids"])
    return reco, tokenizer.decode_trees(encoded["labels"], source_ids=encoded["input_ids"])


def test_round_trip_preserves_structure_species_and_charge(tokenizer, many_jets):
    for original, decoded in zip((many_jets.reco, many_jets.truth), run_round_trip(tokenizer, many_jets), strict=True):
        for name in ("parent", "pid", "charge"):
            assert ak.all(original[name] == decoded[name])


def test_compact_precision_and_length(compact, many_jets):
    reco, truth = run_round_trip(compact, many_jets)
    assert_errors_below(many_jets.reco, reco, MAX_ERRORS)
    assert_errors_below(many_jets.truth, truth, MAX_ERRORS)
    assert ak.all(truth.constituent == many_jets.truth.constituent)
    encoded = compact(many_jets, text_target=many_jets)
    assert sum(map(len, encoded["input_ids"])) <= 9 * get_leaf_mask(to_jagged(reco)).sum()
    assert sum(map(len, encoded["labels"])) <= 7 * get_leaf_mask(to_jagged(truth)).sum()

    is_displaced = abs(many_jets.reco.d0) > 3 * many_jets.reco.d0_err
    assert ak.mean(abs((reco.d0 * many_jets.reco.d0_err / many_jets.reco.d0)[is_displaced] - 1) < 0.6) > 0.97
    has_flight = (truth.flight > 0.1) & (truth.flight < 20)
    assert ak.all(abs(truth.flight[has_flight] / many_jets.truth.flight[has_flight] - 1) < 0.25)


@pytest.mark.parametrize(
    ("pt_hat", "min_pt", "radius", "max_direction_error"),
    [(10, 10, 0.4, 0.004), (450, 400, 1.5, 0.005), (4800, 4000, 1.5, 0.005)],
)
def test_compact_bins_cover_10_gev_to_5_tev(compact, tmp_path, pt_hat, min_pt, radius, max_direction_error):
    simulation = Simulation(40, ("qcd",), seed=0, pythia=(f"PhaseSpace:pTHatMin = {pt_hat}",))
    simulate_shards(tmp_path, simulation, JetDefinition(radius, min_pt))
    jets = read_shards(tmp_path)
    with warnings.catch_warnings(action="error", category=OutOfRangeWarning):
        reco, truth = run_round_trip(compact, jets)
    assert_errors_below(jets.reco, reco, MAX_ERRORS._replace(direction=max_direction_error))
    assert ak.all(truth.pid == jets.truth.pid)


def test_impact_parameters_are_signed_by_the_jet(compact, jets):
    tokens = " ".join(compact.batch_decode(compact(jets[jets.flavour == 5])["input_ids"])).split()
    for prefix in ("d0=", "dz="):
        texts = [token.removeprefix(prefix) for token in tokens if token.startswith(prefix)]
        significances = np.array([float(text) for text in texts if text != "?"])
        assert np.sum(significances > 3) > 3 * np.sum(significances < -3)


def test_decoded_text_encodes_to_the_same_ids(tokenizer, jets):
    encoded = tokenizer(jets[:50], text_target=jets[:50])
    texts = {name: tokenizer.batch_decode(encoded[name]) for name in ("input_ids", "labels")}
    assert tokenizer(texts["input_ids"], text_target=texts["labels"]) == encoded
    assert tokenizer(texts["labels"][0].replace(" ", "\n  "))["input_ids"] == encoded["labels"][0]
    assert len(set(tokenizer.get_vocab())) == len(tokenizer)


def test_source_is_independent_of_the_truth(tokenizer, jets):
    without_truth = ak.zip({"reco": jets.reco}, depth_limit=1)
    assert tokenizer(without_truth)["input_ids"] == tokenizer(jets, text_target=jets)["input_ids"]
    kaons = ak.with_field(jets.reco, ak.where(jets.reco.pid == 211, 321, jets.reco.pid), "pid")
    assert tokenizer(ak.zip({"reco": kaons}, depth_limit=1)) == tokenizer(jets)


def test_every_jet_container_gives_the_same_ids(compact, jets, shards):
    subset = remove_vector_behavior(jets[[7, 2, 5]])
    expected = compact(subset, text_target=subset)
    columns = {name: subset[name].tolist() for name in subset.fields}
    union = ak.concatenate([attach_vector_behavior(subset[:1]), subset[1:]])
    for container in (subset.tolist(), list(subset), columns, union):
        assert compact(container, text_target=container) == expected
    for jet in (subset[1], subset[1].tolist()):
        assert compact(jet, text_target=jet)["labels"] == expected["labels"][1]
    assert compact(text_target=subset)["input_ids"] == expected["labels"]
    assert compact(jets[:0])["input_ids"] == []
    assert compact(datasets.Dataset(to_table(subset)).with_format("numpy")[:]) == compact(subset)
    mapped = jettok.load_jets(shards).map(lambda rows: compact(rows, text_target=rows), batched=True, batch_size=3)
    assert next(iter(mapped))["labels"] == compact(text_target=read_shards(shards)[0])["input_ids"]


def test_decoded_trees_have_vector_behavior(compact, jets):
    ids = compact(jets[:3])["input_ids"]
    for trees in (compact.decode_trees(ids), compact.decode_trees(ids, errors="null"), compact.decode_trees(ids[0])):
        assert ak.all(ak.isclose(trees.pt, np.hypot(trees["px"], trees["py"])))


@pytest.mark.parametrize("padding_side", ["left", "right"])
def test_padding(compact, jets, padding_side):
    plain = compact(jets[:5], text_target=jets[:5])
    padded = compact(
        jets[:5], jets[:5], padding=True, pad_to_multiple_of=8, padding_side=padding_side, return_tensors="pt"
    )
    rows = zip(padded["input_ids"], padded["attention_mask"], strict=True)
    assert [ids[mask == 1].tolist() for ids, mask in rows] == plain["input_ids"]
    assert padded["attention_mask"][:, -1 if padding_side == "left" else 0].all()
    assert [ids[ids != -100].tolist() for ids in padded["labels"]] == plain["labels"]
    assert (padded["labels"][:, 0] != -100).all()
    assert padded["labels"].shape[1] % 8 == 0
    assert compact.batch_decode(padded["labels"]) == compact.batch_decode(plain["labels"])
    with pytest.raises(jettok.JettokError, match="never truncated"):
        compact(jets[:5], truncation=True, max_length=10)


def test_saving_and_pickling(tokenizer, jets, tmp_path):
    custom = jettok.JetTokenizer(tokenizer.definition["scheme"], bins=np.int64(50), order="energy")
    fingerprint = datasets.fingerprint.Hasher.hash(custom)
    expected = custom(jets, text_target=jets)
    assert expected != tokenizer(jets, text_target=jets)
    custom.save_pretrained(tmp_path)
    assert datasets.fingerprint.Hasher.hash(custom) == fingerprint
    for restored in (
        jettok.JetTokenizer.from_pretrained(tmp_path),
        pickle.loads(pickle.dumps(custom)),
        copy.deepcopy(custom),
    ):
        assert restored(jets, text_target=jets) == expected
    text_tokenizer = tokenizers.Tokenizer.from_file(str(tmp_path / "vocabulary.json"))
    assert text_tokenizer.encode(custom.decode(expected["labels"][0])).ids == expected["labels"][0]

    path = tmp_path / "jettok_tokens.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    with pytest.raises(jettok.JettokError, match="format 99 is newer"):
        jettok.JetTokenizer.from_pretrained(tmp_path)


def test_order_by_energy_preserves_the_links(jets):
    reco, truth = run_round_trip(jettok.JetTokenizer(order="energy"), jets)
    linked_leaves = truth[truth.constituent >= 0]
    constituents = reco[linked_leaves.constituent]
    assert ak.all((constituents.charge == 0) | (constituents.charge == linked_leaves.charge))
    assert not ak.all(reco.parent == jets.reco.parent)


def test_unlisted_species_and_values_beyond_the_bins(compact, jets):
    jet = jets[ak.num(jets.truth) > 3][0].tolist()
    jet["truth"][-1] |= {"pid": -1000010020, "charge": -1, "px": 1e-12, "py": 0, "constituent": -1}
    with pytest.warns(OutOfRangeWarning) as caught_warnings:
        text = compact.decode(compact(text_target=jet)["input_ids"])
    assert "X[Q=-1,B=-2] z<1e-10" in text
    assert any("values of z" in str(warning.message) for warning in caught_warnings)


def test_errors_name_the_invalid_jet_or_sequence(compact, jets):
    jet = jets[ak.num(jets.reco) > 3][0].tolist()
    encoded = compact(jets[:2], text_target=jets[:2])
    large_jet = jettok.jets_from_arrays(np.random.default_rng(0).uniform(0.5, 1, (1, 513, 3)), columns="pt,eta,phi")
    linked_to_root = jet | {"truth": [*jet["truth"][:-1], jet["truth"][-1] | {"constituent": 0}]}
    for call, message in (
        (lambda: compact("( banana )"), "'banana' is not a token"),
        (lambda: compact.decode([len(compact)]), "outside the vocabulary"),
        (lambda: compact.decode([-1]), "outside the vocabulary"),
        (lambda: compact.decode_trees(encoded["labels"]), "source_ids"),
        (lambda: compact.decode_trees(encoded["input_ids"][0][:-3]), "sequence 0 is not a reco tree: it ends early"),
        (lambda: compact(text_target=[jet, jet | {"truth": []}]), "jet 1 has no truth tree"),
        (lambda: compact(text_target=[jet, linked_to_root]), "jet 1 has a truth leaf with constituent=0"),
        (lambda: compact([jet | {"reco": []}]), "jet 0 has no constituents"),
        (lambda: compact([jet | {"reco": jet["reco"][::-1]}]), "pre-order"),
        (lambda: compact(large_jet), "more than 512 constituents"),
        (lambda: compact(jets[:2], text_target=jets[:3]), "text holds 2 jets, but text_target holds 3"),
    ):
        with pytest.raises(jettok.JettokError, match=message):
            call()


def test_errors_name_the_argument_of_the_wrong_type_and_its_value(compact, jets):
    ids = compact(jets[:2])["input_ids"]
    for call, message in (
        (lambda: jettok.JetTokenizer("terse"), "scheme must be .* not 'terse'"),
        (lambda: jettok.JetTokenizer(["compact"]), r"scheme must be .* not \['compact'\]"),
        (lambda: jettok.JetTokenizer(bins="100"), "bins must be .* not '100'"),
        (lambda: jettok.JetTokenizer(bins=50.5), "bins must be .* not 50.5"),
        (lambda: jettok.JetTokenizer(order=None), "order must be .* not None"),
        (lambda: compact(np.zeros((2, 3))), r"text: expected jets .* \(ndarray\)"),
        (lambda: compact(5), "text: expected jets .* got 5"),
        (lambda: compact(b"( )"), "text: expected jets .* got b'"),
        (lambda: compact([object()]), "text: expected jets .* got \\[<object"),
        (lambda: compact(jets[:1], {"reco": 5}), "text_target: expected jets .* got {'reco': 5}"),
        (lambda: compact([{"reco": 5}]), "`reco` must hold a list .* not int64"),
        (lambda: compact(["(", 5]), r"text\[1\] must be a string.* not 5"),
        (lambda: compact(jets[:2], max_length="512"), "max_length must be .* not '512'"),
        (lambda: compact(jets[:2], padding="no"), "padding must be .* not 'no'"),
        (lambda: compact(jets[:2], padding=True, pad_to_multiple_of=8.0), "pad_to_multiple_of must be .* not 8.0"),
        (lambda: compact(jets[:2], padding=True, padding_side="top"), "padding_side must be .* not 'top'"),
        (lambda: compact(jets[:2], padding=True, return_tensors=True), "return_tensors must be .* not True"),
        (lambda: compact(jets[:2], detector=["cms"]), r"detector must be .* not \['cms'\]"),
        (lambda: compact.flavour_prompt(["b"]), r"flavour must be .* not \['b'\]"),
        (lambda: compact.decode("( )"), "token_ids must be integers"),
        (lambda: compact.decode_trees(None), "ids must be integers .* not None"),
        (lambda: compact.decode_trees([[0.5]]), r"ids must be integers .* not \[\[0.5\]\]"),
        (lambda: compact.decode_trees("( )"), r"ids must be integers .* not '\( \)'"),
        (lambda: compact.decode_trees([ids[0], 5]), "ids must be integers"),
        (lambda: compact.decode_trees(ids, compact(jets[:2])), r"source_ids must be integers .* \(BatchEncoding\)"),
        (lambda: compact.decode_trees(ids, adjust_masses="no"), "adjust_masses must be .* not 'no'"),
        (lambda: compact.decode_trees(ids, errors=None), "errors must be .* not None"),
    ):
        with pytest.raises(jettok.JettokError, match=message):
            call()


@given(data=st.data())
def test_mutated_ids_give_a_tree_or_an_error(tokenizer, jets, data):
    jet = jets[data.draw(st.integers(0, 50))]
    encoded = tokenizer(jet, text_target=jet)
    name = data.draw(st.sampled_from(["input_ids", "labels"]))
    ids = list(encoded[name])
    source_ids = encoded["input_ids"] if name == "labels" else None
    for _ in range(data.draw(st.integers(1, 3))):
        position = data.draw(st.integers(0, len(ids) - 1))
        replacements = st.one_of(
            st.integers(0, len(tokenizer) - 1),
            st.sampled_from(ids),
            st.integers(ids[position], min(ids[position] + 300, len(tokenizer) - 1)),
        )
        ids[position : position + data.draw(st.integers(0, 2))] = data.draw(st.lists(replacements, max_size=2))
    known_ids = [token_id for token_id in ids if token_id != UNK]
    assert tokenizer(tokenizer.decode(known_ids))["input_ids"] == known_ids
    trees = tokenizer.decode_trees([ids, encoded[name]], source_ids, errors="null", adjust_masses=True)
    mutated_tree, intact_tree = trees.tolist()
    assert [node["parent"] for node in intact_tree] == jet["truth" if source_ids else "reco"].parent.tolist()
    if mutated_tree is None:
        with pytest.raises(jettok.JettokError):
            tokenizer.decode_trees([ids], source_ids)
    else:
        assert all(node["parent"] < index and np.isfinite(node["energy"]) for index, node in enumerate(mutated_tree))


@given(
    tokens=st.lists(st.one_of(st.text(max_size=6), st.sampled_from(["(", ")", "</s>", "<unk>", "<", "@1"])), max_size=6)
)
def test_any_text_gives_its_tokens_or_an_error(tokenizer, tokens):
    text = " ".join(tokens)
    try:
        ids = tokenizer(text)["input_ids"]
    except jettok.JettokError as error:
        assert "is not a token" in str(error)
    else:
        assert tokenizer.convert_ids_to_tokens(ids) == text.replace("\ufeff", " ").split()

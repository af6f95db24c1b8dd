"""Token text and saved tokenizers, as editors save them and after damage."""

import json
import re
from pathlib import Path

import awkward as ak
import numpy as np
import pytest

import jettok

STORED_TOKENIZER = Path(__file__).parents[1] / "stored" / "0.1.0" / "model"
MUTATION_CHARACTERS = "()<>=@?0159.-+ \n\0\ufeff\u00a0\u2212\ud800é"


@pytest.fixture(scope="module")
def texts(tokenizer, jets):
    """The reco and truth text of a few small jets."""
    node_counts = ak.num(jets.reco)
    truth_counts = ak.num(jets.truth)
    small_jets = jets[(node_counts >= 3) & (node_counts <= 9) & (truth_counts >= 3) & (truth_counts <= 10)][:4]
    encoded = tokenizer(small_jets, text_target=small_jets)
    assert len(small_jets) == 4
    return list(zip(*(tokenizer.batch_decode(encoded[name]) for name in ("input_ids", "labels")), strict=True))


def decode_text(tokenizer, text, source_text=None):
    source_ids = None if source_text is None else tokenizer([source_text])["input_ids"]
    return tokenizer.decode_trees(tokenizer([text])["input_ids"], source_ids)[0]


def find_parents(tokens, scheme_name):
    """Each node's parent, from the brackets alone."""
    parents = []
    stack = [-1]
    for index, token in enumerate(tokens):
        if scheme_name == "verbose":
            opens_node = token == "(" and not tokens[index + 2].startswith("C")
            is_leaf = False
        else:
            opens_node = token.endswith("(")
            is_leaf = token.startswith(("z=", "z<", "z>"))
        if opens_node or is_leaf:
            parents.append(stack[-1])
        if opens_node or token == "(":
            stack.append(len(parents) - 1 if opens_node else stack[-1])
        elif token == ")":
            stack.pop()
    assert stack == [-1]
    return parents


def mutate_text(text, vocabulary, rng):
    """Delete, insert or replace one to three characters or tokens."""
    edits_tokens = rng.random() < 0.7
    items = text.split() if edits_tokens else list(text)
    for _ in range(rng.integers(1, 4)):
        index = rng.integers(len(items))
        if edits_tokens:
            neighbour = vocabulary[(vocabulary.index(items[index]) + rng.integers(-3, 4)) % len(vocabulary)]
            replacements = [
                neighbour,
                neighbour,
                items[rng.integers(len(items))],
                vocabulary[rng.integers(len(vocabulary))],
            ]
        else:
            replacements = MUTATION_CHARACTERS
        deleted_count, inserted_count = [(1, 1), (1, 1), (1, 0), (0, 1)][rng.integers(4)]
        items[index : index + deleted_count] = [replacements[rng.integers(len(replacements))]] * inserted_count
    return (" " if edits_tokens else "").join(items)


@pytest.mark.parametrize(
    "convert",
    [
        pytest.param(lambda text: "\ufeff" + text.replace(" ) ", " )\r\n") + "\r\n", id="BOM and CRLF"),
        pytest.param(lambda text: text.replace(" ", "\r"), id="CR"),
        pytest.param(lambda text: text.replace(" ", "\u00a0"), id="non-breaking spaces"),
        pytest.param(lambda text: text.replace(" ", "\u202f\t\u2028"), id="other white space"),
    ],
)
def test_text_from_other_editors_gives_the_same_ids(tokenizer, texts, convert):
    reco_text, truth_text = texts[0]
    assert tokenizer(convert(reco_text), text_target=convert(truth_text)) == tokenizer(reco_text, truth_text)
    assert tokenizer.tokenize(convert(reco_text)) == reco_text.split()


def test_every_truncation_is_an_error(tokenizer, texts):
    reco_text, truth_text = min(texts, key=lambda pair: len(pair[0] + pair[1]))
    for text, source_text in ((reco_text, None), (truth_text, reco_text)):
        assert len(decode_text(tokenizer, text, source_text)) > 1
        for length in range(len(text)):
            with pytest.raises(jettok.JettokError):
                decode_text(tokenizer, text[:length], source_text)


def test_a_mutation_gives_the_tree_that_it_describes_or_an_error(tokenizer, texts, full):
    rng = np.random.default_rng(0)
    scheme = tokenizer.token_scheme
    tree_count = error_count = 0
    for trial in range(20_000 if full else 600):
        reco_text, truth_text = texts[trial // 2 % len(texts)]
        text, source_text = (truth_text, reco_text) if trial % 2 else (reco_text, None)
        text = mutate_text(text, scheme.tokens, rng)
        try:
            tree = decode_text(tokenizer, text, source_text).tolist()
        except jettok.JettokError:
            error_count += 1
            continue
        tree_count += 1
        tokens = [token for token in text.replace("\ufeff", " ").split() if token != "<pad>"]
        assert [node["parent"] for node in tree] == find_parents(tokens, scheme.definition["scheme"]), text
        assert np.isfinite([[node[name] for name in ("px", "py", "pz", "energy")] for node in tree]).all(), text
    assert min(tree_count, error_count) > 20


def test_an_unknown_azimuth_is_an_error(tokenizer, texts):
    text = re.sub(r"(Phi|jet_phi)=\S+", r"\1=?", texts[0][0], count=1)
    with pytest.raises(jettok.JettokError, match="unknown momentum"):
        decode_text(tokenizer, text)


def test_a_second_jet_in_one_text_is_not_dropped(tokenizer, texts):
    (first_text, _), (second_text, _), *_ = texts
    with pytest.raises(jettok.JettokError, match=f"unexpected token .* at position {len(first_text.split())}"):
        decode_text(tokenizer, f"{first_text}\n{second_text}")


def test_a_source_with_misnumbered_links_is_an_error(compact, jets):
    jet = jets[jets.flavour == 5][0]
    encoded = compact(jet, text_target=jet)
    source_text = compact.decode(encoded["input_ids"]).replace(" @1 ", " @2 ")
    with pytest.raises(jettok.JettokError, match="expected the link token @1, got @2"):
        decode_text(compact, compact.decode(encoded["labels"]), source_text)


@pytest.fixture
def saved_directory(compact, tmp_path):
    compact.save_pretrained(tmp_path)
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_tokenizer_saved_by_a_windows_editor_loads(compact, saved_directory, encoding):
    for name in ("jettok_tokens.json", "vocabulary.json"):
        path = saved_directory / name
        path.write_text(path.read_text(), encoding=encoding, newline="\r\n")
    assert jettok.JetTokenizer.from_pretrained(saved_directory).definition == compact.definition


@pytest.mark.parametrize("name", ["jettok_tokens.json", "vocabulary.json"])
@pytest.mark.parametrize("content", [b"", b'{"format": 2, "sch', b"[]", b"{}", b"\xff\xfe\xfd"])
def test_an_unreadable_file_is_named(saved_directory, name, content):
    (saved_directory / name).write_bytes(content)
    with pytest.raises(jettok.JettokError, match=name):
        jettok.JetTokenizer.from_pretrained(saved_directory)


def test_every_missing_or_invalid_entry_of_a_definition_is_an_error(compact, saved_directory):
    path = saved_directory / "jettok_tokens.json"
    keys = [(name,) for name in compact.definition] + [("bins", "truth_pt")]
    keys += [("bins", "truth_pt", name) for name in compact.definition["bins"]["truth_pt"]]
    for *parent_keys, key in keys:
        for value in (..., None, "x", -1, [], [0, 10**12], {"x": 1}):
            definition = parent = compact.definition
            for parent_key in parent_keys:
                parent = parent[parent_key]
            parent[key] = value
            if value is ...:
                del parent[key]
            path.write_text(json.dumps(definition))
            with pytest.raises(jettok.JettokError, match=r"jettok_tokens\.json"):
                jettok.JetTokenizer(definition_file=path, vocabulary_file=saved_directory / "vocabulary.json")


def test_a_format_1_tokenizer_has_no_conditions_and_the_same_ids(compact, jets):
    stored = jettok.JetTokenizer.from_pretrained(STORED_TOKENIZER)
    assert stored.token_scheme.condition_ids == {}
    assert stored.convert_ids_to_tokens([8, 12]) == ["<spare0>", "<spare4>"]
    assert stored(jets[:20], text_target=jets[:20]) == compact(jets[:20], text_target=jets[:20])
    with pytest.raises(jettok.JettokError, match="detector='cms' needs a tokenizer with condition tokens"):
        stored(jets[:2], detector="cms")
    with pytest.raises(jettok.JettokError, match="unexpected token '<spare0>' at position 0"):
        stored.decode_trees(compact(jets[:2], detector="cms")["input_ids"])

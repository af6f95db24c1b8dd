"""`JetTokenizer`: the transformers interface to a scheme. Jets become ids without intermediate strings."""

import json
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, Self

import awkward as ak
import numpy as np
import tokenizers
from transformers import BatchEncoding, PreTrainedTokenizer

from jettok.arguments import describe_value, require_choice, require_integer, require_type
from jettok.auto import STUB_NAME, InstalledCodeMixin, write_stub
from jettok.errors import BadFileError, JettokError
from jettok.jagged import Jagged
from jettok.physics.pdg import FLAVOURS
from jettok.tokenization.codec import decode_trees, encode_jets, prepend_conditions
from jettok.tokenization.feature_field import (
    DEFAULT_FEATURE_BINS,
    define_feature,
    validate_feature_name,
)
from jettok.tokenization.inputs import read_feature, to_id_sequences, to_jet_array
from jettok.tokenization.padding import PaddingOptions
from jettok.tokenization.registry import MAX_BINS, build_scheme, define_scheme
from jettok.tokenization.scheme import SPECIAL_TOKENS, Scheme
from jettok.tokenization.syntax import BOS, EOS, IGNORE_INDEX, MASK, PAD, UNK
from jettok.trees.vectors import attach_vector_behavior

SPECIAL_TOKEN_IDS = {"bos_token": BOS, "eos_token": EOS, "pad_token": PAD, "unk_token": UNK, "mask_token": MASK}
BYTE_ORDER_MARK = "\ufeff"


def _is_text(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list | tuple) and len(value) > 0 and isinstance(value[0], str))


@lru_cache(maxsize=16)
def _create_text_tokenizer(scheme: Scheme) -> tokenizers.Tokenizer:
    """It splits at any Unicode white space, which includes carriage returns and non-breaking spaces."""
    vocabulary = {token: index for index, token in enumerate(scheme.tokens)}
    text_tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, unk_token=SPECIAL_TOKENS[UNK]))
    text_tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    return text_tokenizer


def _read_definition(path: str) -> str:
    """The validated definition in a file, as canonical JSON."""
    try:
        definition_text = json.dumps(json.loads(Path(path).read_bytes()), sort_keys=True)
        build_scheme(definition_text)
    except (OSError, ValueError) as error:
        raise BadFileError(f"{path}: cannot read the token definition: {error}") from error
    return definition_text


def _read_vocabulary(path: str) -> dict[str, int]:
    try:
        return tokenizers.Tokenizer.from_str(json.dumps(json.loads(Path(path).read_bytes()))).get_vocab()
    except Exception as error:  # tokenizers raises the base class
        raise BadFileError(f"{path}: cannot read the vocabulary: {error}") from error


class JetTokenizer(InstalledCodeMixin, PreTrainedTokenizer):
    """Converts jets to token ids and back.

    Args:
        scheme: "compact", or "verbose", which writes every node relative to its parent.
        bins: In the verbose scheme, the number of bins of each quantity (100). In the compact scheme, that of a leaf's
            eta (384); its pT and phi scale in proportion.
        order: Whether the child with the larger "pt" or "energy" comes first.
        definition: Another tokenizer's `definition`, or a config's `tokens`, which overrides the arguments above.
        definition_file: A saved definition, which overrides the arguments above. `from_pretrained` passes it.
        vocabulary_file: A saved vocabulary, which must match the definition. `from_pretrained` passes it.
    """

    vocab_files_names = {"definition_file": "jettok_tokens.json", "vocabulary_file": "vocabulary.json"}
    model_input_names = ["input_ids", "attention_mask"]
    _auto_map = {"AutoTokenizer": [f"{STUB_NAME}.JetTokenizer", None]}

    def __init__(
        self,
        scheme: str = "compact",
        bins: int | None = None,
        order: str = "pt",
        definition_file: str | None = None,
        vocabulary_file: str | None = None,
        definition: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if kwargs.get("name_or_path") and not definition_file:
            raise JettokError(f"{kwargs['name_or_path']}: no jettok_tokens.json, so not a jettok tokenizer")
        if definition_file:
            self._definition_text = _read_definition(definition_file)
        else:
            self._definition_text = json.dumps(definition or define_scheme(scheme, bins, order), sort_keys=True)
            build_scheme(self._definition_text)
        if vocabulary_file and _read_vocabulary(vocabulary_file) != self.get_vocab():
            raise BadFileError(f"{vocabulary_file}: the vocabulary does not match the definition in {definition_file}")
        special_tokens = {name: SPECIAL_TOKENS[token_id] for name, token_id in SPECIAL_TOKEN_IDS.items()}
        definition = self.definition
        super().__init__(
            scheme=definition["scheme"],
            bins=None if bins is None else int(bins),  # saved as JSON, so not a numpy integer
            order=definition["order"],
            **special_tokens | kwargs,
        )

    # Nothing is cached on the instance, so that `datasets` computes the same fingerprint before and after use.
    @property
    def token_scheme(self) -> Scheme:
        return build_scheme(self._definition_text)

    @property
    def definition(self) -> dict[str, Any]:
        """The order, conditions, bins and species, as plain JSON. `JetTreeConfig` takes it as `tokens`."""
        return json.loads(self._definition_text)

    @property
    def feature_names(self) -> list[str]:
        """The extra features that the jets must have."""
        return [feature.name for feature in self.token_scheme.features]

    def _with_definition(self, **entries: Any) -> Self:
        settings = {"padding_side": self.padding_side, "model_max_length": self.model_max_length}
        return type(self)(bins=self.init_kwargs["bins"], definition=self.definition | entries, **settings)

    def with_features(self, jets: Any, names: Sequence[str], bins: int = DEFAULT_FEATURE_BINS) -> Self:
        """Return a tokenizer that also encodes extra features. Existing tokens keep their ids, and features their bins.

        Args:
            jets: A sample to which the bins are fitted.
            names: Numeric fields of the reco nodes or of the jets.
            bins: The maximum number of quantile bins. A feature with no more distinct values gets a token for each.
        """
        require_type("names", names, list, tuple)
        bin_count = require_integer("bins", bins, minimum=2, maximum=MAX_BINS)
        for name in names:
            validate_feature_name(name)
        jets, _ = to_jet_array(jets, feature_names=names)
        if not len(jets):
            raise JettokError("jets is empty, but the bins of a feature are fitted to a sample")
        features = self.definition.get("features", [])
        for name in dict.fromkeys(names):
            if name not in self.feature_names:
                features.append(define_feature(name, *read_feature(jets, name), bin_count))
        return self._with_definition(**({"features": features} if features else {}))

    def with_resonances(self) -> Self:
        """Return a tokenizer that also encodes the top, W, Z and Higgs nodes of truth trees, which others omit."""
        return self._with_definition(resonances=True)

    @property
    def _text_tokenizer(self) -> tokenizers.Tokenizer:
        return _create_text_tokenizer(self.token_scheme)

    @property
    def vocab_size(self) -> int:
        return len(self.token_scheme.tokens)

    def get_vocab(self) -> dict[str, int]:
        return {token: index for index, token in enumerate(self.token_scheme.tokens)}

    def _encode_texts(self, texts: Sequence[str]) -> list[list[int]]:
        # tokenizers rejects lone surrogates with a TypeError, so they are escaped and reported as unknown tokens.
        texts = [text.replace(BYTE_ORDER_MARK, " ").encode(errors="backslashreplace").decode() for text in texts]
        rows: list[list[int]] = []
        for text, encoding in zip(texts, self._text_tokenizer.encode_batch(texts), strict=True):
            ids = encoding.ids
            if UNK in ids:
                position = ids.index(UNK)
                token = text[slice(*encoding.offsets[position])]
                raise JettokError(
                    f"{token[:40]!r} is not a token of the {self.definition['scheme']} scheme "
                    f"(position {position} of text {len(rows)})"
                )
            rows.append(ids)
        return rows

    def _tokenize(self, text: str, **kwargs: Any) -> list[str]:
        return [self.token_scheme.tokens[index] for index in self._encode_texts([text])[0]]

    def _convert_token_to_id(self, token: str) -> int:
        token_id = self._text_tokenizer.token_to_id(token)
        return UNK if token_id is None else token_id

    def _convert_id_to_token(self, index: int) -> str:
        if not 0 <= index < self.vocab_size:
            raise JettokError(f"token id {index} is outside the vocabulary of {self.vocab_size} tokens")
        return self.token_scheme.tokens[index]

    def _decode(self, token_ids: Any, skip_special_tokens: bool = False, *args: Any, **kwargs: Any) -> str:
        sequences, _ = to_id_sequences(np.atleast_1d(token_ids), self.vocab_size, "token_ids")
        ids = sequences["id"]
        min_id = len(SPECIAL_TOKENS) if skip_special_tokens else 0
        return " ".join(map(self.token_scheme.tokens.__getitem__, ids[ids >= min_id].tolist()))

    def save_vocabulary(self, save_directory: str, filename_prefix: str | None = None) -> tuple[str, ...]:
        prefix = f"{filename_prefix}-" if filename_prefix else ""
        definition_path = Path(save_directory, prefix + self.vocab_files_names["definition_file"])
        vocabulary_path = Path(save_directory, prefix + self.vocab_files_names["vocabulary_file"])
        definition_path.write_text(json.dumps(self.definition, indent=1))
        vocabulary_path.write_text(self._text_tokenizer.to_str(pretty=True), encoding="utf-8")
        return str(definition_path), str(vocabulary_path), write_stub(save_directory)

    def _encode_argument(self, name: str, value: Any, side: str) -> tuple[Jagged, bool]:
        """The sequences of jets or token text, and whether `value` is a single jet or text."""
        if not _is_text(value):
            jets, is_single = to_jet_array(value, name, self.feature_names)
            return encode_jets(self.token_scheme, jets, side), is_single
        texts = [value] if isinstance(value, str) else value
        for index, text in enumerate(texts):
            if not isinstance(text, str):
                raise JettokError(f"{name}[{index}] must be a string, as {name}[0] is, not {describe_value(text)}")
        sequences, _ = to_id_sequences(self._encode_texts(texts), self.vocab_size)
        return sequences, isinstance(value, str)

    def _prepend_detector(self, sources: Jagged, detector: str) -> Jagged:
        scheme = self.token_scheme
        if not scheme.condition_ids:
            raise JettokError(f"detector={detector!r} needs a tokenizer with condition tokens, and this one has none")
        require_choice("detector", detector, scheme.condition_ids)
        if scheme.source.count_conditions(sources).any():
            raise JettokError(f"detector={detector!r} conflicts with the condition tokens in text")
        return prepend_conditions(sources, np.full((len(sources), 1), scheme.condition_ids[detector]))

    def __call__(
        self,
        text: Any = None,
        text_target: Any = None,
        *,
        detector: str | None = None,
        padding: bool | str = False,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        truncation: bool | str | None = None,
        return_tensors: str | None = None,
        return_attention_mask: bool | None = None,
        return_length: bool = False,
        add_special_tokens: bool = True,
    ) -> BatchEncoding:
        """Encode jets, or the token text that `decode` returns. Arguments not listed are as in transformers.

        Args:
            text: Jets, whose reco trees become `input_ids`, shape (jets, length).
            text_target: Jets, whose truth trees become `labels`, padded on the right with -100. Without `text` they
                become `input_ids`, as in transformers.
            detector: The condition token that starts each reco sequence: "cms", "atlas", "fcc-ee" or "particle".
            max_length: A longer sequence is an error.
            truncation: Has no effect, since a truncated sequence is not a tree.
            add_special_tokens: Has no effect, since the end token is part of the grammar.
        """
        options = PaddingOptions(padding, max_length, pad_to_multiple_of, return_tensors)
        padding_side = padding_side or self.padding_side
        require_choice("padding_side", padding_side, ("left", "right"))
        if text is None and text_target is None:
            raise JettokError("text and text_target are both None: pass jets or token text as one of them, or both")
        if text is None and detector is not None:
            raise JettokError(f"detector={detector!r} applies to reco sequences, but text is None")

        if text is None:
            inputs, is_single = self._encode_argument("text_target", text_target, "truth")
        else:
            inputs, is_single = self._encode_argument("text", text, "reco")
        if detector is not None:
            inputs = self._prepend_detector(inputs, detector)
        options.check_lengths(inputs, "input_ids")
        columns = options.create_columns(inputs, PAD, padding_side)
        batch = {"input_ids": columns["ids"]}
        if return_attention_mask is not False:
            batch["attention_mask"] = columns["attention_mask"]
        if return_length:
            batch["length"] = columns["length"]

        if text is not None and text_target is not None:
            labels, _ = self._encode_argument("text_target", text_target, "truth")
            if len(labels) != len(inputs):
                raise JettokError(f"text holds {len(inputs)} jets, but text_target holds {len(labels)}")
            options.check_lengths(labels, "labels")
            batch["labels"] = options.create_columns(labels, IGNORE_INDEX, "right")["ids"]
        if is_single and not return_tensors:
            batch = {name: column[0] for name, column in batch.items()}
        return BatchEncoding(batch, tensor_type=return_tensors)

    def encode(self, text: Any, **kwargs: Any) -> Any:
        return self(text, **kwargs)["input_ids"]

    def flavour_prompt(self, flavour: str | int) -> list[int]:
        """The `decoder_input_ids` of one jet that fix its flavour in `generate`.

        Args:
            flavour: "b", "c", "tau", "g", "uds" or "unknown", or its value in the jets' `flavour` field.
        """
        require_choice("flavour", flavour, (*FLAVOURS.values(), *FLAVOURS))
        pids = [pid for pid, name in FLAVOURS.items() if flavour in (pid, name)]
        scheme = self.token_scheme
        return [BOS, *scheme.flavour_prefix, scheme.flavour.start + scheme.flavour.encode(np.array(pids)).item()]

    def decode_trees(
        self, ids: Any, source_ids: Any = None, *, adjust_masses: bool = False, errors: str = "raise"
    ) -> ak.Array:
        """The trees that id sequences describe, shape (sequences, nodes), with momenta in GeV and `vector` behaviour.

        Args:
            ids: Reco or truth sequences, padded or not, or the output of `generate`. One sequence gives one tree.
            source_ids: For truth sequences, their jets' `input_ids`, once per jet or once per sequence.
            adjust_masses: Move every decay's mass into its species' range, and report each change as `mass_shift`.
            errors: "raise", or "null" to return None for a sequence that is not a tree.
        """
        require_choice("adjust_masses", adjust_masses, (False, True))
        require_choice("errors", errors, ("raise", "null"))
        sequences, is_single = to_id_sequences(ids, self.vocab_size)
        sources = None
        if source_ids is not None:
            sources, _ = to_id_sequences(source_ids, self.vocab_size, "source_ids")
        trees = decode_trees(self.token_scheme, sequences, sources, adjust_masses, strict=errors == "raise")
        array = attach_vector_behavior(trees.to_awkward())
        if errors == "null":
            array = ak.mask(array, trees.counts > 0)
        return array[0] if is_single else array

"""`JetTreeLogitsProcessor`: the constraints as a transformers logits processor."""

from typing import Any

import numpy as np
import torch
from transformers import LogitsProcessor

from jettok.arguments import describe_value, require_integer
from jettok.errors import JettokError
from jettok.modeling.constraints.state import ConstraintState
from jettok.tokenization.inputs import to_id_sequences
from jettok.tokenization.scheme import Scheme


class JetTreeLogitsProcessor(LogitsProcessor):
    """Allows only tokens that keep the decay tree possible. `generate` adds one by default; any model can use it.

    Args:
        tokenizer: A `JetTokenizer`, or the `JetTreeConfig` of a model.
        source_ids: The jets' `input_ids`, shape (jets, length): once per jet, however many beams or samples it has.
        max_length: The `max_length` of `generate`. Every tree terminates within it.
    """

    def __init__(self, tokenizer: Any, source_ids: Any, max_length: int) -> None:
        if not isinstance(getattr(tokenizer, "token_scheme", None), Scheme):
            raise JettokError(f"tokenizer must be a JetTokenizer or a JetTreeConfig, not {describe_value(tokenizer)}")
        self.scheme: Scheme = tokenizer.token_scheme
        self.sources, _ = to_id_sequences(source_ids, len(self.scheme.tokens), "source_ids")
        if not len(self.sources):
            raise JettokError(f"source_ids must hold at least one jet, not {describe_value(source_ids)}")
        self.max_length = require_integer("max_length", max_length, minimum=1)
        self.state = self._create_state()
        self._previous_ids: np.ndarray | None = None

    def _create_state(self) -> ConstraintState:
        return ConstraintState(self.scheme, self.sources, self.max_length - 1)  # max_length includes the start token

    def replay(self, ids: np.ndarray) -> np.ndarray:
        """Set the state from prefixes of shape (rows, length). Returns each row's first forbidden position, or 0."""
        jet_count = len(self.sources)
        if len(ids) % jet_count:
            raise JettokError(f"the {len(ids)} sequences are not a multiple of the {jet_count} jets in source_ids")
        self.state = self._create_state()
        self.state.select(np.arange(jet_count).repeat(len(ids) // jet_count))
        forbidden_positions = np.zeros(len(ids), np.int64)
        for position in range(1, ids.shape[1]):
            forbidden_positions[~self.state.advance(ids[:, position])] = position
        return forbidden_positions

    def start(self, prompts: np.ndarray) -> None:
        """Like `replay`, but raises a `JettokError` for a prompt that violates the constraints."""
        forbidden_positions = self.replay(prompts)
        if forbidden_positions.any():
            row = np.flatnonzero(forbidden_positions)[0]
            position = forbidden_positions[row]
            raise JettokError(
                f"decoder_input_ids violate the constraints with {self.scheme.tokens[prompts[row, position]]!r} at "
                f"position {position} of row {row}, or cannot terminate within max_length={self.max_length}"
            )

    def _update_state(self, ids: np.ndarray, previous_ids: np.ndarray) -> None:
        """Beam search reorders rows between calls, so each row's parent is identified by its prefix."""
        row_count, prefix_length = previous_ids.shape
        if ids.shape != (row_count, prefix_length + 1):
            self.replay(ids)
            return
        if np.array_equal(ids[:, :-1], previous_ids):
            self.state.advance(ids[:, -1])
            return
        jet_count = len(self.sources)
        beam_count = row_count // jet_count
        prefixes = ids[:, :-1].reshape(jet_count, beam_count, 1, prefix_length)
        is_parent = (prefixes == previous_ids.reshape(jet_count, 1, beam_count, prefix_length)).all(axis=-1)
        if is_parent.any(axis=-1).all():
            parents = is_parent.argmax(axis=-1) + beam_count * np.arange(jet_count)[:, None]
            self.state.advance(ids[:, -1], parents.ravel())
        else:
            self.replay(ids)

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        """`scores`, shape (rows, vocabulary), with minus infinity for the tokens that cannot follow `input_ids`."""
        ids = input_ids.cpu().numpy().copy()
        if self._previous_ids is None:
            self.start(ids)
        else:
            self._update_state(ids, self._previous_ids)
        self._previous_ids = ids
        allowed = torch.from_numpy(self.state.get_allowed_tokens()).to(scores.device)
        allowed = torch.nn.functional.pad(allowed, (0, scores.shape[1] - allowed.shape[1]))
        masked_scores = torch.where(allowed, scores, -torch.inf)
        # If an earlier processor has excluded every allowed token, the constraints take precedence.
        has_no_token = ~(masked_scores.amax(dim=1) > -torch.inf)
        if has_no_token.any():
            masked_scores[has_no_token] = allowed[has_no_token].to(masked_scores.dtype).log()
        return masked_scores

"""The decoding options. This module imports nothing heavy, so that the command line can show the defaults."""

from dataclasses import dataclass
from numbers import Integral

from jettok.errors import JettokError

MAX_TREES_PER_JET = 512
DEFAULT_SAMPLES = 16


@dataclass(frozen=True)
class Decoding:
    """How each jet's tree is chosen. By default it is a refined greedy tree, or else the consensus of 16 samples.

    Args:
        beams: Use beam search of this width instead, and list the beams in `alternatives`.
        samples: Draw this many trees, keep them in `samples`, and list their decay chains in `alternatives`. With 0
            the search is greedy unless `beams` is set, and only refinement heads give confidences.
        tags_only: Generate no trees, and return only the columns that need none.
        adjust_masses: Move each decay's invariant mass into the range of its species.
        seed: Determines a jet's random numbers, together with the jet's tokens.
        brief: Keep one sample and no alternatives, which is all that evaluation needs.
    """

    beams: int | None = None
    samples: int | None = None
    tags_only: bool = False
    adjust_masses: bool = True
    seed: int = 0
    brief: bool = False

    def __post_init__(self) -> None:
        for name, minimum in (("beams", 1), ("samples", 0)):
            count = getattr(self, name)
            if count is not None and not minimum <= self._require_integer(name) <= MAX_TREES_PER_JET:
                raise JettokError(f"{name} must be from {minimum} to {MAX_TREES_PER_JET}, not {count}")
        self._require_integer("seed")
        for name in ("tags_only", "adjust_masses", "brief"):
            value = getattr(self, name)
            if not isinstance(value, bool):
                raise JettokError(f"{name} must be True or False, not {value!r}")
        if self.tags_only and (self.beams or self.samples):
            raise JettokError(
                f"beams={self.beams} and samples={self.samples} select trees, so they do not go with tags_only=True"
            )

    def _require_integer(self, name: str) -> int:
        """Also converts a numpy integer, which JSON cannot store."""
        value = getattr(self, name)
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise JettokError(f"{name} must be an integer, not {value!r}")
        object.__setattr__(self, name, int(value))
        return int(value)

    @property
    def sample_count(self) -> int:
        return DEFAULT_SAMPLES if self.samples is None else self.samples

"""Counts of the events, jets and candidates that were kept or dropped, with the reason for each drop."""

from collections import Counter
from typing import Self, SupportsInt

from jettok.errors import JettokError

KEPT = "kept"
SKIPPED = "skipped"
SUBJECT_ORDER = ("events", "jets", "candidates")


class CutFlow(Counter[str]):
    """Counts under keys of the form `"<subject>: <outcome>"`, such as `"jets: dropped, |eta| >= 2.5"`.

    Shards store the keys. The subject `SKIPPED` has an error message as its outcome.
    """

    def add(self, subject: str, outcome: str, count: SupportsInt) -> None:
        """Increment a count. A zero creates no key, except for `KEPT`, which every report shows."""
        if int(count) or outcome == KEPT:
            self[f"{subject}: {outcome}"] += int(count)

    def drop(self, subject: str, reason: str, count: SupportsInt) -> None:
        """Record that `count` items of `subject` were dropped for `reason`."""
        self.add(subject, f"dropped, {reason}", count)

    def get_kept_count(self, subject: str) -> int:
        """Return the number of kept items of `subject`."""
        return self[f"{subject}: {KEPT}"]

    def require_jets(self) -> None:
        """Raise a `JettokError` that lists all counts if no jet was kept."""
        if not self.get_kept_count("jets"):
            summary = "; ".join(str(self).splitlines())
            raise JettokError(f"no jets were found ({summary})")

    def merge(self, other: dict[str, int]) -> Self:
        """Add the counts of `other` in place, and return `self`."""
        self.update(other)
        return self

    def __str__(self) -> str:
        """One line for each subject, then one for each skipped input."""
        outcomes_by_subject: dict[str, list[str]] = {subject: [] for subject in SUBJECT_ORDER}
        for key in sorted(self, key=lambda key: (not key.endswith(KEPT), -self[key], key)):
            subject, outcome = key.split(": ", 1)
            if subject != SKIPPED:
                outcomes_by_subject.setdefault(subject, []).append(f"{self[key]:,} {outcome.replace('; ', ' + ')}")
        lines = [f"{subject}: {'; '.join(outcomes)}" for subject, outcomes in outcomes_by_subject.items() if outcomes]
        lines += [key for key in self if key.startswith(f"{SKIPPED}: ")]
        return "\n".join(lines)

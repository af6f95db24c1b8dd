"""Print the table of docs/results.md, with a column for each output directory of `jettok evaluate`.

python scripts/tabulate_results.py DIRECTORY...
"""

import json
import sys
from pathlib import Path
from typing import Any

from jettok.evaluation.formatting import format_score, format_score_name

SCORES = (
    "valid_trees",
    "particle_f1",
    "decay_f1",
    "exact_topology",
    "b_track_efficiency",
    "b_track_purity",
    "track_origin_accuracy",
    "tau_mode_accuracy",
    "tree_tau_mode_accuracy",
    "truth_pt_resolution",
    "truth_pt_coverage",
    "visible_pt_resolution",
    "visible_pt_coverage",
    "flavour_accuracy",
    "b_vs_c_auc",
    "b_vs_c_rejection",
)


def format_cell(score: dict[str, Any] | None) -> str:
    """The model's score, and in brackets the value without a model."""
    baseline = (score or {}).get("baseline", {}).get("value")
    return format_score(score) + ("" if baseline is None else f" ({baseline:#.3g})")


def main() -> None:
    results = {Path(name).name: json.loads(Path(name, "metrics.json").read_text()) for name in sys.argv[1:]}
    rows = [["", *results], ["---"] * (1 + len(results))]
    rows.append(["jets", *(f"{metrics['jets']['all']:,}" for metrics in results.values())])
    for name in SCORES:
        cells = [format_cell(metrics["scores"]["all"].get(name)) for metrics in results.values()]
        rows.append([format_score_name(name), *cells])
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()

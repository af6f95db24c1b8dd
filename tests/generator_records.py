"""Truth trees from generator records that are written out row by row."""

import numpy as np

from jettok.jagged import Jagged
from jettok.jets.truth import build_truth_trees


def build_tree_from_rows(*rows):
    """The truth tree of one event with rows of (pid, status, mother, px, x). All particles move along the x axis."""
    pid, status, mother, px, x = map(np.array, zip(*rows, strict=True))
    columns = {"pid": pid, "status": status, "mother": mother, "px": px, "energy": px, "x": x}
    columns |= dict.fromkeys(("py", "pz", "y", "z"), np.zeros(len(rows)))
    particles = Jagged.from_counts(np.array([len(rows)]), columns)
    return build_truth_trees(particles, np.array([0]), np.array([[1.0, 0, 0, 1]]), 0.4).to_awkward()[0]

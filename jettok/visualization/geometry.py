"""The coordinates of the two plots of a jet, which the figure and the HTML page share.

The event display is the transverse plane in mm, with the primary vertex at the origin, rotated so that the jet's axis
is the x axis. Tracks are straight lines, because jets do not record the magnetic field.
"""

from dataclasses import dataclass

import numpy as np

from jettok.physics.kinematics import MIN_MOMENTUM, compute_momentum, to_pt_eta_phi, wrap_angle
from jettok.visualization.jet_view import JetView
from jettok.visualization.nodes import Node, get_d0_significance, is_displaced, is_heavy_flavour, stack_p4

DISPLAY_X_LABEL = "Along the jet, transverse plane [mm]"
DISPLAY_Y_LABEL = "Across the jet [mm]"
DEFAULT_LENGTH = 5.0  # mm, without a b, c or tau vertex
MIN_LENGTH = 0.5
MIN_HALF_HEIGHT = 0.05
MIN_ANGULAR_LIMIT = 0.05
MAX_VERTEX_LABELS = 5
VERTEX_LABEL_SPACING = 0.14  # a fraction of the plot's width


@dataclass(frozen=True)
class Track:
    """Three points on a line. `start` is nearest to the track's vertex in the main tree, and `end` is off the plot."""

    constituent: int
    closest_approach: np.ndarray
    start: np.ndarray
    end: np.ndarray


@dataclass(frozen=True)
class Vertex:
    """Where the node `index` of the tree `side` was produced, and where it decayed."""

    side: str
    index: int
    node: Node
    production: np.ndarray
    position: np.ndarray


def compute_angular_offsets(reco: list[Node]) -> tuple[np.ndarray, float]:
    """Each node's eta and phi relative to the root, shape (n, 2), and a plot limit that includes all of them."""
    _, eta, phi = to_pt_eta_phi(stack_p4(reco))
    offsets = np.stack([eta - eta[0], wrap_angle(phi - phi[0])], axis=1)
    return offsets, 1.2 * max(MIN_ANGULAR_LIMIT, np.abs(offsets).max())


def compute_marker_areas(reco: list[Node]) -> np.ndarray:
    """Each node's area in square points, which grows with its fraction of the jet's pT."""
    pt, _, _ = to_pt_eta_phi(stack_p4(reco))
    return 14 + 600 * pt / max(pt.max(), MIN_MOMENTUM)


def _compute_directions(nodes: list[Node], jet_phi: float) -> np.ndarray:
    """Transverse unit vectors in the rotated frame, shape (n, 2)."""
    _, _, phi = to_pt_eta_phi(stack_p4(nodes))
    return np.stack([np.cos(phi - jet_phi), np.sin(phi - jet_phi)], axis=1)


def _compute_decay_positions(nodes: list[Node], jet_phi: float) -> np.ndarray:
    """The sum of the flights of each node and its ancestors, shape (n, 2). A leaf's is its production point."""
    p4 = stack_p4(nodes)
    flights = np.array([node["flight"] if is_displaced(node) else 0 for node in nodes])
    transverse_flights = flights * to_pt_eta_phi(p4)[0] / np.maximum(compute_momentum(p4), MIN_MOMENTUM)
    positions = transverse_flights[:, None] * _compute_directions(nodes, jet_phi)
    for index, node in enumerate(nodes[1:], 1):
        positions[index] += positions[node["parent"]]
    return positions


class EventDisplay:
    """The tracks and displaced vertices of a jet that has constituents.

    Attributes:
        tracks: The constituents with a measured d0.
        vertices: Those within the limits, which fit the decays of b hadrons, c hadrons and taus.
        label_positions: For the main tree's first vertices, by node index, a label's fraction of the plot's width.
        notes: Sentences that count what is not visible.
    """

    def __init__(self, view: JetView) -> None:
        pt, _, phi = to_pt_eta_phi(stack_p4(view.reco))
        positions = {side: _compute_decay_positions(nodes, phi[0]) for side, nodes in view.decay_trees.items()}
        all_vertices = [
            Vertex(side, index, node, positions[side][node["parent"]], positions[side][index])
            for side, nodes in view.decay_trees.items()
            for index, node in enumerate(nodes)
            if is_displaced(node)
        ]
        measured = [index for index in view.constituents if get_d0_significance(view.reco[index]) is not None]
        d0 = np.array([view.reco[index]["d0"] for index in measured])
        directions = _compute_directions(view.reco, phi[0])[measured]
        self._set_limits(all_vertices, d0, directions, pt[measured])
        self.vertices = [vertex for vertex in all_vertices if self._contains(vertex.position)]
        self.label_positions = self._space_labels([vertex for vertex in self.vertices if vertex.side == view.main_side])

        self.tracks = []
        for index, impact, direction in zip(measured, d0, directions, strict=True):
            closest_approach = impact * np.array([direction[1], -direction[0]])  # d0 = x sin(phi) - y cos(phi)
            leaf = view.main_leaf_by_constituent.get(index)
            length = self.x_limits[1] + self.y_limits[1]
            distance = 0.0
            if leaf is not None and view.main_side is not None:
                distance = np.clip(positions[view.main_side][leaf] @ direction, 0, length)
            start, end = closest_approach + np.outer([distance, length], direction)
            self.tracks.append(Track(index, closest_approach, start, end))

        omitted_counts = {
            "Vertices outside the display": len(all_vertices) - len(self.vertices) if self.tracks else 0,
            "Tracks outside the display": sum(not self._intersects(track) for track in self.tracks),
            "Tracks without d0": sum(
                abs(view.reco[index]["charge"]) > 0 for index in set(view.constituents) - set(measured)
            ),
        }
        self.notes = [f"{description}: {count}." for description, count in omitted_counts.items() if count]

    def _set_limits(self, vertices: list[Vertex], d0: np.ndarray, directions: np.ndarray, pt: np.ndarray) -> None:
        """Strange hadrons fly a hundred times further than heavy ones, and would reduce those to a point."""
        positions = np.array([vertex.position for vertex in vertices if is_heavy_flavour(vertex.node)]).reshape(-1, 2)
        length = max(1.5 * positions[:, 0].max(), MIN_LENGTH) if len(positions) else DEFAULT_LENGTH
        half_heights = [MIN_HALF_HEIGHT, 1.8 * np.abs(positions[:, 1]).max(initial=0)]
        if len(d0):
            mean_angle = np.average(np.abs(directions[:, 1]), weights=pt + MIN_MOMENTUM)
            half_heights += [1.5 * length * mean_angle, 2 * min(np.median(np.abs(d0)), length)]
        self.x_limits = (-0.08 * length, length)
        self.y_limits = (-max(half_heights), max(half_heights))

    def _contains(self, point: np.ndarray) -> bool:
        return bool(self.x_limits[0] <= point[0] <= self.x_limits[1] and abs(point[1]) <= self.y_limits[1])

    def _intersects(self, track: Track) -> bool:
        """Whether the plot has corners on both sides of the track's line."""
        direction = track.end - track.closest_approach
        corners = np.array([(x, y) for x in self.x_limits for y in self.y_limits]) - track.closest_approach
        cross_products = corners @ np.array([direction[1], -direction[0]])
        return bool(cross_products.min() < 0 < cross_products.max())

    def _space_labels(self, vertices: list[Vertex]) -> dict[int, float]:
        """Labels are in one row, each as near to its vertex as its neighbours allow."""
        left, right = self.x_limits
        labelled = sorted(vertices[:MAX_VERTEX_LABELS], key=lambda vertex: vertex.position[0])
        fractions = {}
        previous = 0.1 - VERTEX_LABEL_SPACING
        for rank, vertex in enumerate(labelled):
            maximum = 0.92 - VERTEX_LABEL_SPACING * (len(labelled) - 1 - rank)
            previous = min(max((vertex.position[0] - left) / (right - left), previous + VERTEX_LABEL_SPACING), maximum)
            fractions[vertex.index] = previous
        return fractions

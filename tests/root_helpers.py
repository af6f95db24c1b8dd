"""The shared sample and the accessors of the ROOT readers' tests."""

from functools import cache

import awkward as ak
import numpy as np
from checker import check_tree
from writers import generate_pythia_events

from jettok.readers.base import ReadOptions
from jettok.readers.formats import open_reader

EVENT_COUNT = 20


@cache
def get_sample_events():
    """Return b-quark events. They are generated once, and must not be modified."""
    return generate_pythia_events("bb", EVENT_COUNT)


def read_single_batch(path, **options):
    """Return the `Events` of a file that is read in one batch."""
    reader = open_reader(path, ReadOptions(**options))
    [entry_range] = reader.get_entry_ranges()
    [events] = reader.read(entry_range)
    if isinstance(events, Exception):
        raise events
    return events


def get_root_pt(trees):
    return np.hypot(trees.px[:, 0], trees.py[:, 0]).to_numpy()


def get_significances(jets, name):
    """Return the known significances of the impact parameter `name`, "d0" or "dz"."""
    values = ak.flatten(jets.reco[name] / jets.reco[f"{name}_err"]).to_numpy()
    return values[~np.isnan(values)]


def get_lifetime_signed_significances(jets):
    """Return d0 significances that are positive for tracks from a decay downstream of the primary vertex."""
    side = np.sign(jets.reco.py * jets.reco.px[:, 0] - jets.reco.px * jets.reco.py[:, 0])
    return ak.flatten(side * jets.reco.d0 / jets.reco.d0_err).to_numpy()


def check_truth_and_tracks(jets):
    """Assert that the truth trees are physical, the links are true, and positions are from the collision point."""
    for jet in jets.tolist():
        check_tree(jet["truth"], jet["reco"], masses=False)
    particles = jets.truth[jets.truth.constituent >= 0]
    constituents = jets.reco[particles.constituent]
    is_track = constituents.charge != 0
    assert ak.sum(is_track) > 0.8 * ak.sum((jets.reco.charge != 0) & (jets.reco.pid != 0))
    delta_phi = np.arctan2(constituents.py, constituents.px) - np.arctan2(particles.py, particles.px)
    assert np.median(ak.flatten(abs(delta_phi)[is_track])) < 2e-3
    assert np.median(np.abs(get_significances(jets, "d0"))) < 2
    assert np.median(np.abs(get_significances(jets, "dz"))) < 2
    assert np.nanmedian(ak.flatten(jets.truth.flight[jets.truth.pid == 111])) < 0.01
    signed = get_lifetime_signed_significances(jets)
    assert np.sum(signed > 3) > 1.5 * np.sum(signed < -3)

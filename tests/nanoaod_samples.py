"""A small PFNano file whose jets and index table are known."""

import awkward as ak
import numpy as np
import uproot

# The number of constituents of each jet of each event. The first and the last events have no jet.
CONSTITUENT_COUNTS = [[], [5, 3], [4, 0, 6], [], [], [7], [3, 2, 5, 4], [6], []]


def _make_event(constituent_counts, rng):
    """The candidates are shuffled, and two of them are in no jet."""
    jet_index = np.repeat(np.arange(len(constituent_counts)), constituent_counts)
    size = len(jet_index) + 2
    candidate_index = rng.permutation(size)[:-2]
    eta, phi = rng.normal(0, 0.05, (2, size))
    phi[candidate_index] += 1.5 * jet_index - 2.5
    pt = rng.uniform(4, 20, size)
    charge = rng.integers(-1, 2, size)
    candidates = {
        "pt": pt,
        "eta": eta,
        "phi": phi,
        "mass": 0.13957 * abs(charge),
        "charge": charge,
        "pdgId": np.where(charge, 211 * charge, 22),
        "puppiWeight": np.ones(size),
        "d0": rng.normal(0, 0.01, size),
        "d0Err": np.full(size, 0.003),
        "trkQuality": rng.integers(0, 4, size),
    }
    jet_count = len(constituent_counts)
    jets = {
        "pt": np.bincount(jet_index, pt[candidate_index], jet_count).astype(float),
        "eta": np.zeros(jet_count),
        "phi": 1.5 * np.arange(jet_count) - 2.5,
        "mass": np.ones(jet_count),
        "area": rng.uniform(0.4, 0.6, jet_count),
        "nConstituents": np.array(constituent_counts, int),
        "hadronFlavour": np.resize([5, 0, 4], jet_count),
        "btagDeepFlavB": rng.random(jet_count),
        "btagDeepFlavCvL": rng.random(jet_count),
    }
    return {"PFCands": candidates, "Jet": jets, "JetPFCands": {"jetIdx": jet_index, "pFCandsIdx": candidate_index}}


def make_pfnano_collections():
    """Return awkward records by collection, and the event numbers."""
    rng = np.random.default_rng(0)
    events = [_make_event(counts, rng) for counts in CONSTITUENT_COUNTS]
    collections = {}
    for name, first_columns in events[0].items():
        counts = [len(next(iter(event[name].values()))) for event in events]
        columns = {field: np.concatenate([event[name][field] for event in events]) for field in first_columns}
        columns = {field: values.astype(f"{values.dtype.kind}4") for field, values in columns.items()}
        collections[name] = ak.unflatten(ak.zip(columns), counts)
    ones = np.ones(len(events), np.uint32)
    numbers = {"event": 2**40 + np.arange(len(events), dtype=np.uint64), "run": ones, "luminosityBlock": ones}
    return collections | {name: ak.Array(values) for name, values in numbers.items()}


def write_pfnano(path, collections):
    with uproot.recreate(path) as file:
        file.mktree("Events", {name: array.type.content for name, array in collections.items()}).extend(collections)
    return path

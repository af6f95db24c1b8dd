"""NanoAOD's jet collections, whose constituents are listed in index tables such as `JetPFCands`."""

from typing import NamedTuple

import awkward as ak
import numpy as np

from jettok.errors import JettokError
from jettok.events import JetCollection
from jettok.jagged import Jagged
from jettok.readers.root import Branches

# The table's branch with the candidate's index: in PFNano, in NanoAOD version 15, and in early PFNano.
CANDIDATE_INDEX_BRANCHES = ("pFCandsIdx", "pfCandIdx", "candIdx")
GENERATOR_TABLE_SUFFIX = "Cands"  # GenJetCands indexes GenCands
GENERATOR_COLLECTION = "GenCands"


class IndexTable(NamedTuple):
    """The names of the branches that join `jet_collection` to `candidate_collection`."""

    jet_collection: str
    candidate_collection: str
    prefix: str
    candidate_index_branch: str


def find_index_tables(branches: Branches, candidate_collection: str) -> dict[str, IndexTable]:
    """Return the table of each jet collection whose constituents are in `candidate_collection`."""
    suffix = GENERATOR_TABLE_SUFFIX if candidate_collection == GENERATOR_COLLECTION else candidate_collection
    return {
        name: IndexTable(name, candidate_collection, f"{name}{suffix}_", branch)
        for name in branches.find_prefixes(f"{suffix}_jetIdx")
        for branch in CANDIDATE_INDEX_BRANCHES
        if f"{name}_pt" in branches and f"{name}{suffix}_{branch}" in branches
    }


def read_jet_collection(branches: Branches, table: IndexTable) -> JetCollection:
    jets = Jagged.from_counts(ak.to_numpy(ak.num(branches[f"{table.jet_collection}_pt"])), {})
    rows = branches.read_jagged(table.prefix, {"jet": "jetIdx", "candidate": table.candidate_index_branch})
    candidate_counts = ak.to_numpy(ak.num(branches[f"{table.candidate_collection}_pt"]))
    # A negative index means that the jet or the candidate is not in the file. A large one is left by a skim.
    for column, counts, branch, collection in (
        ("jet", jets.counts, "jetIdx", table.jet_collection),
        ("candidate", candidate_counts, table.candidate_index_branch, table.candidate_collection),
    ):
        if (rows[column] >= counts[rows.row]).any():
            raise JettokError(f"{table.prefix}{branch} points past the end of {collection}, as after a filter on it")
    rows = rows.filter(rows["jet"] >= 0)
    flat_jet_index = jets.offsets[rows.row] + rows["jet"]
    candidate = rows["candidate"][np.argsort(flat_jet_index, kind="stable")]
    constituents = Jagged.from_counts(np.bincount(flat_jet_index, minlength=jets.size), {"candidate": candidate})
    return JetCollection(table.jet_collection, jets.counts, constituents)


def has_puppi_jets(sample: Branches, table: IndexTable) -> bool:
    """Return whether the jets were clustered with PUPPI weights, which holds for `Jet` in Run 3 but not in Run 2.

    The branch titles that say so do not survive a skim, so the uncorrected pT is compared with both sums.
    """
    jets = sample.read_jagged(f"{table.jet_collection}_", {"pt": "pt", "raw_factor": "rawFactor"})
    candidates = sample.read_jagged(f"{table.candidate_collection}_", {"pt": "pt", "weight": "puppiWeight"})
    if "raw_factor" not in jets.columns or "weight" not in candidates.columns:
        return True
    constituents = read_jet_collection(sample, table).constituents
    constituents = constituents.filter(constituents["candidate"] >= 0)
    index = constituents["candidate"] + candidates.offsets[jets.row[constituents.row]]
    raw_pt = jets["pt"] * (1 - jets["raw_factor"])
    weighted_error, unweighted_error = (
        np.abs(constituents.sum(pt[index]) - raw_pt).sum()
        for pt in (candidates["pt"] * candidates["weight"], candidates["pt"])
    )
    return bool(weighted_error <= unweighted_error)

"""CMS NanoAOD with particle-flow candidates. Its `GenPart` is pruned, so its jets have no truth tree."""

from jettok.cut_flow import CutFlow
from jettok.errors import JettokError
from jettok.events import Events
from jettok.readers.base import FORMAT_OPTIONS
from jettok.readers.candidates import CMS_FIELDS, convert_cms_columns, get_cms_fields, make_candidates
from jettok.readers.extra_branches import BranchLayout
from jettok.readers.nanoaod_jets import IndexTable, find_index_tables, has_puppi_jets, read_jet_collection
from jettok.readers.root import Branches, RootReader

DEFAULT_COLLECTIONS = ("PFCands", "PFCand")  # in PFNano, and in NanoAOD version 15
# Standard collections that have a pdgId but hold selected objects or a pruned record.
OBJECT_COLLECTIONS = (
    "Electron",
    "GenDressedLepton",
    "GenPart",
    "IsoTrack",
    "LHEPart",
    "LowPtElectron",
    "Muon",
    "Photon",
)
MAX_BATCH_ENTRIES = 500  # an event has thousands of candidates
SAMPLE_ENTRIES = 100  # read to tell whether a collection of jets has PUPPI weights
TRUTH_PATTERNS = ("*Flavour", "*_n[BC]Hadrons", "*_gen*", "[Gg]en*", "HTXS_*", "LHE*", "Pileup_*")


def _find_candidate_collections(branches: Branches) -> list[str]:
    """List the collections that hold particle candidates, as opposed to jets, leptons or vertices."""
    return [
        name
        for name in branches.find_prefixes("_pt")
        if f"{name}_eta" in branches and f"{name}_phi" in branches
        if "cand" in name.lower() or (f"{name}_pdgId" in branches and name not in OBJECT_COLLECTIONS)
    ]


class NanoAODReader(RootReader):
    entries_per_range = 10_000
    supported_options = FORMAT_OPTIONS

    @staticmethod
    def matches_tree(tree_name: str, branches: Branches) -> bool:
        return tree_name == "Events" or any(f"{name}_pt" in branches for name in DEFAULT_COLLECTIONS)

    def select_branches(self, branches: Branches) -> None:
        available = _find_candidate_collections(branches)
        requested = (self.options.collection,) if self.options.collection else DEFAULT_COLLECTIONS
        collection = next((name for name in requested if name in available), None)
        if collection is None:
            if self.options.collection:
                problem = f"collection={self.options.collection!r} is not a collection of candidates"
            else:
                problem = f"no constituents: expected {' or '.join(f'{name}_pt' for name in requested)}"
            if available:
                raise self.make_file_error(f"{problem}. --collection can be one of {', '.join(available)}")
            raise self.make_file_error(f"{problem}. NanoAOD has candidates only if it was produced with PF candidates")
        self.prefix = f"{collection}_"
        self.batch_size = min(self.batch_size, MAX_BATCH_ENTRIES)
        self.fields = [field for field in CMS_FIELDS if f"{self.prefix}{field}" in branches]
        self.index_table = self._select_index_table(branches, collection) if self.options.jet_collection else None
        jet_prefix = f"{self.options.jet_collection}_" if self.index_table else None
        self.branch_layout = BranchLayout(
            {self.prefix: f"{self.prefix}pt"},
            jet_prefix,
            default_label=jet_prefix and f"{jet_prefix}hadronFlavour",
            truth_patterns=TRUTH_PATTERNS,
        )

    def _select_index_table(self, branches: Branches, collection: str) -> IndexTable:
        """Return the table of `options.jet_collection`, and turn off the PUPPI weights if its jets have none."""
        tables = find_index_tables(branches, collection)
        table = tables[self.require_jet_collection(tables, f"an index table into {collection}")]
        try:
            if not has_puppi_jets(Branches(branches.by_name, range(min(self.num_entries, SAMPLE_ENTRIES))), table):
                self.fields.remove("puppiWeight")
        except JettokError as error:
            raise self.make_file_error(str(error)) from error
        return table

    def read_events(self, branches: Branches) -> Events:
        cut_flow = CutFlow()
        columns = branches.read_jagged(self.prefix, get_cms_fields(self.fields))
        candidates = make_candidates(convert_cms_columns(columns), self.options.gev_per_unit, cut_flow)
        info = branches.read_event_info(event="event", run="run", lumi="luminosityBlock", weight="genWeight")
        jets = read_jet_collection(branches, self.index_table) if self.index_table else None
        if jets is not None and f"{self.prefix}puppiWeight" in branches and "puppiWeight" not in self.fields:
            cut_flow.add("jets", "of them have no PUPPI weights, as in the file", jets.counts.sum())
        return Events(self.name, info, candidates, cut_flow=cut_flow, jets=jets)

"""Simulation runs as sources of jets. The seed and a run's index determine every random draw, on any worker."""

import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from jettok.cut_flow import KEPT, CutFlow
from jettok.errors import BadFileError, JettokError
from jettok.events import CANDIDATE_FIELDS, PARTICLE_FIELDS, Events
from jettok.jagged import Jagged
from jettok.jets.builder import build_jets
from jettok.jets.definition import JetDefinition
from jettok.readers.base import ReadOptions
from jettok.readers.formats import open_reader
from jettok.readers.lhe import LesHouchesFile
from jettok.simulation.delphes import Delphes, count_events, read_pythia_errors
from jettok.simulation.detector import apply_detector
from jettok.simulation.processes import PROCESSES, RESONANCES, Simulation
from jettok.simulation.profiles import DetectorProfile
from jettok.simulation.pythia import MAX_SEED, EventGenerator, add_seed_settings
from jettok.storage.sources import Batches

MIN_BATCH_SIZE = 10  # events; a shorter batch may fail entirely by chance
MAX_BATCH_SIZE = 200
CHUNK_SIZE = 2000  # the maximum number of events in one call of Delphes or one chunk of an LHE file
ENTRIES_PER_RUN = 10**7  # the spacing between the entries of consecutive runs
MAX_EVENTS_WITHOUT_JETS = 2000


@dataclass(frozen=True)
class Chunk:
    """The events of one Pythia instance: their `entries`, and the Les Houches file to shower, if any."""

    entries: range
    lhe_content: bytes | None = None


def _may_fail_entirely(entries: range) -> bool:
    """Whether these events are the short remainder of a file, so that their failure says nothing about the input."""
    return len(entries) < MIN_BATCH_SIZE and entries.start > 0


def _record_failures(event_count: int) -> Events:
    """An empty batch whose cut flow counts the events that Pythia failed on."""
    cut_flow = CutFlow()
    cut_flow.drop("events", "Pythia failed on them", event_count)
    no_entries = np.zeros(0, np.int64)
    no_candidates = Jagged.from_counts(no_entries, dict.fromkeys(CANDIDATE_FIELDS, np.zeros(0)))
    no_particles = Jagged.from_counts(no_entries, dict.fromkeys(PARTICLE_FIELDS, no_entries))
    return Events("", {"entry": no_entries}, no_candidates, no_particles, cut_flow=cut_flow)


@dataclass(frozen=True)
class SimulationRun:
    """A part of a sample that one worker simulates into one shard.

    Args:
        simulation: The sample.
        seed: Of the sample.
        definition: Of the jets.
        detector: Delphes, or a value for `apply_detector`.
        settings: For Pythia, without a seed.
        file_name: The value of the jets' `file` column.
        index: Among the runs of the sample.
        jet_count: The run ends after this many jets. None showers all of `lhe_entries`.
        process: A key of `PROCESSES`.
        lhe: The file to shower instead of the process.
        lhe_entries: The events of that file.
    """

    simulation: Simulation
    seed: int
    definition: JetDefinition
    detector: Delphes | DetectorProfile | str
    settings: tuple[str, ...]
    file_name: str
    index: int
    jet_count: int | None
    process: str = "custom"
    lhe: LesHouchesFile | None = None
    lhe_entries: range = range(0)

    def _iterate_chunks(self) -> Iterator[Chunk]:
        if self.lhe is not None:
            return (Chunk(*chunk) for chunk in self.lhe.iterate_chunks(self.lhe_entries))
        first_entry = self.index * ENTRIES_PER_RUN
        if not isinstance(self.detector, Delphes):
            return iter([Chunk(range(first_entry, first_entry + ENTRIES_PER_RUN))])
        # Each chunk has a new Pythia seed. A fixed stride gives an event the same entry in samples of any size.
        size = int(np.clip((self.jet_count or 0) * 2 // 3, MIN_BATCH_SIZE, CHUNK_SIZE))
        return (Chunk(range(start, start + size)) for start in count(first_entry, CHUNK_SIZE))

    def _run_delphes(
        self, delphes: Delphes, chunk: Chunk, rng: np.random.Generator, directory: Path
    ) -> Iterator[Events]:
        settings = add_seed_settings(self.settings, rng)
        seed = int(rng.integers(1, MAX_SEED))
        path = delphes.run(settings, len(chunk.entries), seed, directory, chunk.lhe_content)
        event_count = count_events(path)
        if not event_count and not _may_fail_entirely(chunk.entries):
            raise JettokError(f"Pythia in Delphes generated no event: {read_pythia_errors(directory)}")
        if event_count < len(chunk.entries):
            yield _record_failures(len(chunk.entries) - event_count)
        if not event_count:
            return
        reader = open_reader(path, ReadOptions(seed=seed, smear_tracks=self.simulation.smear_tracks))
        for entry_range in reader.get_entry_ranges():
            for events in reader.read(entry_range):
                if not isinstance(events, Events):
                    raise events
                entries = chunk.entries.start + events.info["event"].astype(np.int64)
                yield replace(events, info={"entry": entries, "weight": events.get_identifiers()["weight"]})

    def _run_pythia(
        self, detector: DetectorProfile | str, chunk: Chunk, rng: np.random.Generator, directory: Path
    ) -> Iterator[Events]:
        lhe_path = None
        if chunk.lhe_content is not None:
            lhe_path = directory / "events.lhe"
            lhe_path.write_bytes(chunk.lhe_content)
        generator = EventGenerator(add_seed_settings(self.settings, rng), lhe_path)
        # Small runs use small batches, so that few surplus events are generated.
        batch_size = max(min((self.jet_count or sys.maxsize) // 16, MAX_BATCH_SIZE), MIN_BATCH_SIZE)
        for start in range(0, len(chunk.entries), batch_size):
            entries = chunk.entries[start : start + batch_size]
            try:
                particles, weights, indices = generator.generate_batch(len(entries))
            except JettokError:
                if not _may_fail_entirely(entries):
                    raise
                yield _record_failures(len(entries))
                continue
            if len(indices) < len(entries):
                yield _record_failures(len(entries) - len(indices))
            events = Events("", {"entry": entries.start + indices, "weight": weights}, None, particles)
            yield apply_detector(events, detector, rng)

    def _iterate_events(self) -> Iterator[Events]:
        # The process is part of the seed, so that separate samples with one seed share no random numbers.
        rng = np.random.default_rng([self.seed, self.index, *self.process.encode()])
        resonances = RESONANCES if self.simulation.has_label else None
        for chunk in self._iterate_chunks():
            with tempfile.TemporaryDirectory(prefix="jettok-") as directory:
                if isinstance(self.detector, Delphes):
                    batches = self._run_delphes(self.detector, chunk, rng, Path(directory))
                else:
                    batches = self._run_pythia(self.detector, chunk, rng, Path(directory))
                for events in batches:
                    unit_weights = {"weight": np.ones(len(events))} if PROCESSES[self.process].is_flattened else {}
                    yield replace(events, file=self.file_name, info=events.info | unit_weights, resonances=resonances)

    def _iterate_jets(self) -> Batches:
        events_without_jets = 0
        for events in self._iterate_events():
            jets, cut_flow = build_jets(events, self.definition, self.simulation.resonances)
            events_without_jets = 0 if len(jets) else events_without_jets + len(events)
            if self.lhe is None and events_without_jets >= MAX_EVENTS_WITHOUT_JETS:
                raise JettokError(
                    f"{events_without_jets} {self.process} events gave no jet above {self.definition.min_pt:g} GeV"
                )
            yield jets, cut_flow

    def __call__(self) -> Batches:
        remaining_count = self.jet_count or sys.maxsize
        try:
            for jets, cut_flow in self._iterate_jets():
                surplus_count = max(len(jets) - remaining_count, 0)
                cut_flow.add("jets", KEPT, -surplus_count)
                cut_flow.drop("jets", "beyond the number asked for", surplus_count)
                yield jets[:remaining_count], cut_flow
                remaining_count -= len(jets)
                if remaining_count <= 0:
                    return
        except JettokError as error:
            if self.lhe is None:
                raise
            raise BadFileError(f"{self.lhe.name}: {error}") from error

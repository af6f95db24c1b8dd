"""The entry points for making jets: from files into memory, and from files or simulation into shards."""

from dataclasses import asdict, replace
from itertools import pairwise
from numbers import Real
from pathlib import Path
from typing import Any

import awkward as ak

from jettok import __version__
from jettok.arguments import require_type
from jettok.cut_flow import CutFlow
from jettok.cuts import RECO_VARIABLES, parse_cut_variables, select_jets
from jettok.errors import BadFileError, JettokError
from jettok.events import ExtraFields
from jettok.jets.definition import JetDefinition
from jettok.progress import map_with_progress
from jettok.readers.arrays import ArrayReader
from jettok.readers.base import Reader, ReadOptions
from jettok.readers.extra_branches import matches_pattern
from jettok.readers.formats import Paths, open_reader
from jettok.simulation.processes import Simulation
from jettok.simulation.profiles import describe_detector
from jettok.storage.directory import write_shard_directory
from jettok.storage.event_limit import EventLimit
from jettok.storage.inputs import find_input_files, refuse_converted_files
from jettok.storage.manifest import FileIdentity, compute_sample_digest, get_file_identity
from jettok.storage.shards import Shard, is_shard
from jettok.storage.sources import FileSpan, InputSource, Skipped, StoredJets, make_empty_jets
from jettok.trees.vectors import attach_vector_behavior


def _open_shard(path: Path, options: ReadOptions) -> Shard:
    """A shard has only what was read when it was made, so refuse the options that it would otherwise ignore."""
    shard = Shard(path)
    remedy = "make it again with that option"
    stored_options = shard.settings.get("convert") or shard.settings.get("simulate") or {}
    for name in ("jet_collection", "label_branch", "resonances"):
        value = getattr(options, name)
        if value and value != stored_options.get(name):
            raise BadFileError(f"{path}: this shard was not made with {name}={value!r}; {remedy}")
    field_names = [*shard.stored_schema.names, *shard.extra_fields.feature_names]
    for name in ("keep_branches", "features"):
        for pattern in getattr(options, name):
            if not any(field == pattern or matches_pattern(field, [pattern]) for field in field_names):
                raise BadFileError(f"{path}: {name}: this shard has no field {pattern!r}; {remedy}")
    return shard


def _get_common_extra_fields(inputs: list[Reader | Shard]) -> ExtraFields:
    """Return the extra fields, which must be equal in all inputs, since their jets go into one table."""
    for first, second in pairwise(inputs):
        if first.extra_fields != second.extra_fields:
            first_names, second_names = (
                {*fields.feature_names, *(f"{name} ({dtype})" for name, dtype in fields.jet_dtypes.items())}
                for fields in (first.extra_fields, second.extra_fields)
            )
            different_names = ", ".join(sorted(first_names ^ second_names))
            raise JettokError(
                f"{first.path} and {second.path} differ in the fields {different_names:.300}; "
                "read them separately, or keep only the branches that both have"
            )
    return inputs[0].extra_fields if inputs else ExtraFields()


def _validate_cut(cut: str, empty_jets: ak.Array) -> None:
    has_unknown_variable = set(parse_cut_variables(cut)) - {*RECO_VARIABLES, *empty_jets.fields}
    try:
        select_jets(empty_jets, cut)
    except JettokError as error:
        if has_unknown_variable:
            raise JettokError(f"{error}. To cut on a branch, name it in --keep-branches") from error
        raise


def _make_file_spans(reader: Reader, definition: JetDefinition, with_label: bool) -> list[FileSpan]:
    entry_ranges = reader.get_entry_ranges()
    limit = reader.options.max_events
    if limit is None or not entry_ranges or entry_ranges[-1].stop <= limit:
        return [FileSpan(reader, span, definition, with_label) for span in entry_ranges]
    return [
        FileSpan(reader, span[: limit - span.start], definition, with_label, is_truncated=span.stop >= limit)
        for span in entry_ranges
        if span.start < limit
    ]


def _open_file(file: Path, options: ReadOptions) -> Shard | Reader | BadFileError:
    try:
        return _open_shard(file, options) if is_shard(file) else open_reader(file, options)
    except BadFileError as error:
        if not options.skip_bad:
            raise
        return error


def open_sources(paths: Paths, definition: JetDefinition, options: ReadOptions) -> list[InputSource]:
    """Return sources for files and shards, in order. All are opened first, so that a bad one fails before any work."""
    labels_file = Path(options.labels).resolve() if options.labels else None
    opened_files = [_open_file(file, options) for file in find_input_files(paths) if file.resolve() != labels_file]
    readers = [opened for opened in opened_files if isinstance(opened, Reader)]
    shards = [opened for opened in opened_files if isinstance(opened, Shard)]
    if labels_file and (shards or [type(reader) for reader in readers] != [ArrayReader]):
        raise JettokError(f"--labels {options.labels} goes with exactly one input, a plain array")
    refuse_converted_files([Path(reader.path) for reader in readers], [shard.path for shard in shards])
    with_label = any(reader.has_label for reader in readers) or any(shard.has_label for shard in shards)
    extra_fields = _get_common_extra_fields([*readers, *shards])
    if options.cut is not None and (readers or shards):
        _validate_cut(options.cut, make_empty_jets(with_label, extra_fields))
    event_limit = EventLimit.from_shards(shards, options.max_events) if options.max_events else None
    sources: list[InputSource] = []
    for opened in opened_files:
        if isinstance(opened, BadFileError):
            sources.append(Skipped(str(opened), with_label, extra_fields))
        elif isinstance(opened, Shard):
            sources.append(StoredJets(opened, with_label, options.skip_bad, event_limit, options.cut))
        else:
            sources += _make_file_spans(opened, definition, with_label)
    return sources


def make_min_pt_error(min_pt: float, jet_collection: str) -> JettokError:
    return JettokError(
        f"min_pt={min_pt} does not apply to jet_collection={jet_collection!r}; use the cut 'pt > {min_pt}'"
    )


def _open_file_sources(paths: Paths, definition: JetDefinition, options: ReadOptions) -> list[FileSpan | Skipped]:
    if options.jet_collection and definition.min_pt != JetDefinition().min_pt:
        raise make_min_pt_error(definition.min_pt, options.jet_collection)
    sources = []
    for source in open_sources(paths, definition, options):
        if isinstance(source, StoredJets):
            raise BadFileError(
                f"{source.shard.path}: already a jet shard; open it with load_jets, or give it to train or predict"
            )
        sources.append(source)
    return sources


def finalize_jets(jets: ak.Array, cut_flow: CutFlow, quiet: bool) -> ak.Array:
    if not quiet:
        print(cut_flow)
    return attach_vector_behavior(ak.Array(jets, attrs={"tally": dict(cut_flow)}))


def read_jets(
    paths: Paths,
    radius: float = 0.4,
    min_pt: float = 20.0,
    algorithm: str | float = "ca",
    *,
    quiet: bool = False,
    **options: Any,
) -> ak.Array:
    """Find the jets in files and build their trees. Momenta are in GeV and lengths in mm.

    Args:
        paths: A file, directory or glob pattern, or a list of them.
        radius: The radius of the anti-kT jets. With `jet_collection`, only that of the truth trees' cone.
        min_pt: The jets' pT cut, in GeV. With a `jet_collection`, use `cut` instead.
        algorithm: The reco tree's clustering: "kt", "ca", "antikt" or an exponent.
        quiet: Print neither progress nor the cut flow, which is also in `jets.attrs["tally"]`.
        options: `jet_collection`, `label_branch`, `keep_branches`, `features`, `cut`, `max_events`, `resonances`,
            `collection`, `tree`, `columns`, `labels`, `units`, `convention`, `detector`, `smear_tracks`, `seed` and
            `skip_bad`, as for `jettok convert`.

    Returns:
        An array with a record for each jet.
    """
    require_type("radius", radius, Real)
    require_type("min_pt", min_pt, Real)
    require_type("algorithm", algorithm, str, Real)
    require_type("quiet", quiet, bool)
    sources = _open_file_sources(paths, JetDefinition(radius, min_pt, algorithm), ReadOptions(**options))
    jet_batches = []
    total_cut_flow = CutFlow()
    for batches in map_with_progress(lambda source: list(source()), sources, "reading", hidden=quiet):
        for jets, cut_flow in batches:
            jet_batches.append(jets)
            total_cut_flow.merge(cut_flow)
    return finalize_jets(ak.concatenate(jet_batches), total_cut_flow, quiet)


def get_input_identities(files: list[Path], options: ReadOptions) -> list[FileIdentity]:
    labels_files = [Path(options.labels)] if options.labels else []
    return [get_file_identity(file) for file in files + labels_files]


def _describe_options(options: ReadOptions) -> dict[str, Any]:
    return asdict(options) | {"detector": describe_detector(options.detector)}


def _make_task_key(source: FileSpan | Skipped, options: ReadOptions) -> str:
    """The key depends neither on the other inputs nor on `skip_bad`, which a rerun after a bad input changes."""
    if isinstance(source, Skipped):
        return repr(source)
    identities = get_input_identities([source.reader.path], options)
    file_settings = (source.reader.name, identities, source.span, source.with_label)
    return repr((__version__, file_settings, source.definition, _describe_options(replace(options, skip_bad=False))))


def convert_files(
    paths: Paths, output_directory: Path, definition: JetDefinition, options: ReadOptions, **job_options: Any
) -> CutFlow:
    """Write the jets of files as shards. `job_options` are `progress`, `workers` and `scheduler`."""
    files = find_input_files(paths, output_directory)
    sources = _open_file_sources(files, definition, options)
    converted_files = sorted({source.reader.path for source in sources if isinstance(source, FileSpan)})
    return write_shard_directory(
        output_directory,
        {_make_task_key(source, options): source for source in sources},
        {"jets": asdict(definition), "convert": _describe_options(options)},
        get_input_identities(files, options),
        [compute_sample_digest(path) for path in converted_files],
        options.skip_bad,
        **job_options,
    )


def simulate_shards(
    output_directory: Path, simulation: Simulation, definition: JetDefinition, **job_options: Any
) -> CutFlow:
    """Write simulated jets as shards. `job_options` are `progress`, `workers` and `scheduler`.

    Without a seed, `simulation` gets that of the sample in `output_directory`, or else a new one.
    """
    from jettok.storage.simulation_sources import describe_simulation, plan_runs, resolve_seed

    simulation = resolve_seed(simulation, output_directory)
    runs = plan_runs(simulation, definition)
    settings = {"jets": asdict(definition), "simulate": describe_simulation(simulation)}
    inputs = None
    if simulation.lhe:
        lhe_identity = get_file_identity(Path(simulation.lhe))
        inputs = [lhe_identity.size, lhe_identity.mtime_ns]
    source_by_key = {repr((__version__, settings, inputs, index)): run for index, run in enumerate(runs)}
    return write_shard_directory(output_directory, source_by_key, settings, inputs, **job_options)

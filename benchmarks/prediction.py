"""Benchmarks of prediction and of the steps around it, through the interfaces that users call."""

import os
from functools import partial
from pathlib import Path

import awkward as ak
from transformers import pipeline

import jettok
from benchmarks.harness import Result, Results, load_sample, measure_seconds
from benchmarks.preparation import ensure_delphes_file, run_command, run_with_temporary_output
from jettok.errors import JettokError
from jettok.inference.settings import DEFAULT_SAMPLES

PIPELINE_INPUTS = (("default", 16), ("default", 512), ("large", 32))
COMMAND_EVENT_COUNT = 500


def benchmark_prediction() -> Results:
    """The baseline is the consensus of samples, which was the default in 0.1.0."""
    predict = pipeline("jet-to-tree", model=jettok.pretrained_path())  # type: ignore[call-overload]
    predict(load_sample("default")[-2:], samples=2)  # loads numba's compiled code
    for sample, jet_count in PIPELINE_INPUTS:
        jets = load_sample(sample)[:jet_count]
        functions = (partial(predict, jets), partial(predict, jets, samples=DEFAULT_SAMPLES))
        seconds = measure_seconds(*functions, repeats=3 if jet_count < 32 else 1)
        description = f"pipeline, {jet_count} {sample} jets, against the consensus of {DEFAULT_SAMPLES} samples"
        yield Result(description, "jets/s", jet_count / seconds, 10)
    jets = load_sample("default")[:4096]
    for name, options in (("default options", {}), ("tags_only", {"tags_only": True})):
        seconds = measure_seconds(partial(predict, jets, **options), repeats=1)
        yield Result(f"pipeline, {len(jets):,} default jets, {name}", "jets/s", len(jets) / seconds, None)

    def run_predict(event_count: int, output: Path) -> None:
        run_command("predict", ensure_delphes_file(event_count), "--out", output.with_suffix(".parquet"))

    jet_count = len(jettok.read_jets(ensure_delphes_file(COMMAND_EVENT_COUNT), quiet=True))
    seconds = measure_seconds(partial(run_with_temporary_output, partial(run_predict, COMMAND_EVENT_COUNT)), repeats=1)
    yield Result(f"jettok predict, {COMMAND_EVENT_COUNT} bb events, with start-up", "jets/s", jet_count / seconds, None)
    seconds = measure_seconds(partial(run_with_temporary_output, partial(run_predict, 10)), repeats=2)
    yield Result("jettok predict of ten events", "s", seconds, 10, lower_is_better=True)


def benchmark_analysis() -> Results:
    """The steps before and after a prediction."""
    for jet_count in (64, 20_000):
        constituents = jettok.leaves(load_sample("default")[:jet_count]["reco"])
        constituents = ak.to_packed(constituents[["px", "py", "pz", "energy", "charge", "pid"]])
        seconds = measure_seconds(partial(jettok.jets_from_arrays, constituents), repeats=3)
        yield Result(f"jets_from_arrays, {jet_count:,} default jets", "jets/s", jet_count / seconds, None)
    rows = pipeline("jet-to-tree", model=jettok.pretrained_path())(load_sample("default")[:1000])  # type: ignore[call-overload]
    seconds = measure_seconds(partial(run_with_temporary_output, partial(jettok.evaluate, rows)), repeats=1)
    yield Result(f"evaluate, {len(rows):,} stored predictions, with the report", "s", seconds, None)
    seconds = measure_seconds(
        partial(run_with_temporary_output, lambda path: jettok.draw(rows[0]).savefig(path, format="png")),
        partial(jettok.format_html, rows[:100]),
        repeats=2,
    )
    yield Result("show, one jet as a PNG", "s", seconds[:1], None)
    yield Result("show, 100 jets as a page", "s", seconds[1:], None)


def benchmark_readers() -> Results:
    """Each file under the directory JETTOK_REAL_FILES that can be read without options."""
    directory = os.environ.get("JETTOK_REAL_FILES")
    for path in sorted(Path(directory).glob("*/*")) if directory else ():
        try:
            jet_count = len(jettok.read_jets(path, quiet=True))
        except JettokError:
            continue
        seconds = measure_seconds(partial(jettok.read_jets, path, quiet=True), repeats=2)
        yield Result(f"read_jets, {path.name}, {jet_count} jets", "MB/s", path.stat().st_size / 1e6 / seconds, None)

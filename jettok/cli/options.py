"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Option

DETECTOR_HELP = "cms (or builtin), atlas, fcc-ee, particle (or none), random, or a JSON file of parameters"

ShardDirectory = Annotated[Path, Option(help="A new directory for the Parquet shards. The same command resumes it.")]
Algorithm = Annotated[str, Option(help="For the reco tree: kt, ca, antikt or an exponent.")]
Seed = Annotated[int, Option(min=0, help="The random seed.")]
Workers = Annotated[int | None, Option(min=1, help="Local processes. [default: all cores]")]
ModelWorkers = Annotated[int, Option(min=1, help="Local processes. One uses all cores, or the GPU.")]
Scheduler = Annotated[str | None, Option(help="The address of a Dask scheduler, instead of local processes.")]
Model = Annotated[
    str | None, Option(help="A directory that `jettok train` wrote, or a Hub name. [default: the shipped model]")
]
ModelRadius = Annotated[
    float | None, Option(help="Of the anti-kT jets, or of a jet collection's truth cone. [default: the model's]")
]
ModelMinPt = Annotated[float | None, Option(help="The jets' pT cut, in GeV. [default: the model's]")]
Beams = Annotated[int | None, Option(help="Choose the tree by a search with this many beams.")]
AdjustMasses = Annotated[bool, Option(help="Move each decay's mass into its species' range.")]
Weights = Annotated[bool, Option(help="Count jets with their event weights, or each once.")]
Resonances = Annotated[bool, Option("--resonances", help="Add the top, W, Z and Higgs to the truth trees.")]
SmearTracks = Annotated[
    bool,
    Option(help="For Delphes cards without impact-parameter errors: smear the true d0 and dz with the detector's."),
]


def _declare_read_options(
    jet_collection: Annotated[
        str | None, Option(help="Take the file's own jets, such as Jet or FatJet, instead of finding jets.")
    ] = None,
    label_branch: Annotated[
        str | None,
        Option(help="The jet or event branch with the label. [default: the collection's hadronFlavour or Flavor]"),
    ] = None,
    keep_branches: Annotated[
        list[str] | None,
        Option(help="Jet and event branches to copy, repeated or with commas. Quote wildcards: 'Jet_btag*'."),
    ] = None,
    features: Annotated[
        list[str] | None,
        Option(help="Candidate, jet and event branches that are extra model inputs, repeated or with commas."),
    ] = None,
    cut: Annotated[str | None, Option(help="Keep the jets that pass, such as 'pt > 30 and abs(eta) < 2.4'.")] = None,
    max_events: Annotated[int | None, Option(min=1, help="Read only this many events of each file.")] = None,
    resonances: Resonances = False,
    tree: Annotated[
        str | None, Option(help="The TTree or RNTuple to read, such as analysis/Events, if a ROOT file has several.")
    ] = None,
    collection: Annotated[
        list[str] | None, Option(help="The branches or the array with the candidates, repeated or with commas.")
    ] = None,
    columns: Annotated[str | None, Option(help="The columns of a plain array, such as px,py,pz,energy.")] = None,
    convention: Annotated[
        str | None,
        Option(
            help="For plain arrays: cms if impact parameters are in cm with the sign of dxy, and pid 1 and 2 are "
            "forward deposits. [default: jettok, in mm]"
        ),
    ] = None,
    labels: Annotated[str | None, Option(help="A .npy file with the labels of a plain array's jets.")] = None,
    units: Annotated[str | None, Option(help="GeV, MeV or TeV, if the file states no unit or a wrong one.")] = None,
    detector: Annotated[str, Option(help=f"For HepMC files and track smearing: {DETECTOR_HELP}.")] = "builtin",
    smear_tracks: SmearTracks = True,
    seed: Seed = 0,
    skip_bad: Annotated[bool, Option("--skip-bad", help="Skip unreadable files and events, and list them.")] = False,
) -> None:
    """Only the signature is used: a command-line option for each field of `ReadOptions`."""


READ_PARAMETERS = inspect.signature(_declare_read_options).parameters


def add_read_options(command: Callable[..., None]) -> Callable[..., None]:
    """Decorate a command so that typer sees `READ_PARAMETERS` instead of its parameter `read_options`."""

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        from jettok.readers.base import ReadOptions

        read_options = ReadOptions(**{name: arguments.pop(name) for name in READ_PARAMETERS})
        command(**arguments, read_options=read_options)

    parameters = inspect.signature(command).parameters | READ_PARAMETERS
    del parameters["read_options"]
    run_command.__signature__ = inspect.Signature(list(parameters.values()))  # type: ignore[attr-defined]
    run_command.__annotations__ = {name: parameter.annotation for name, parameter in parameters.items()}
    return run_command

"""`jettok simulate`."""

from typing import Annotated

from typer import Option

from jettok.cli.options import DETECTOR_HELP, Algorithm, Resonances, Scheduler, ShardDirectory, SmearTracks, Workers
from jettok.errors import JettokError
from jettok.simulation.processes import DEFAULT_PROCESSES, PROCESSES, Simulation


def simulate_command(
    out: ShardDirectory,
    jets: Annotated[int | None, Option(help="The number of jets, divided evenly between the processes.")] = None,
    process: Annotated[
        list[str] | None,
        Option(
            help=f"Any of {', '.join(PROCESSES)}, repeated or with commas. [default: {','.join(DEFAULT_PROCESSES)}]"
        ),
    ] = None,
    lhe: Annotated[str | None, Option(help="A Les Houches file to shower, instead of --process.")] = None,
    pythia: Annotated[list[str] | None, Option(help="A Pythia setting, or a file of them. May be repeated.")] = None,
    detector: Annotated[str, Option(help=f"delphes, {DETECTOR_HELP}.")] = "builtin",
    card: Annotated[str | None, Option(help="A Delphes card, instead of the reference card.")] = None,
    smear_tracks: SmearTracks = True,
    radius: Annotated[float | None, Option(help="Of the anti-kT jets. [default: 0.4; boosted processes 1.0]")] = None,
    min_pt: Annotated[
        float | None, Option(help="The jets' pT cut, in GeV. [default: 20; boosted processes 400]")
    ] = None,
    algorithm: Algorithm = "ca",
    resonances: Resonances = False,
    seed: Annotated[
        int | None,
        Option(min=0, help="The random seed. [default: a new one, which is printed, stored, and reused on resuming]"),
    ] = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
) -> None:
    """Simulate jets with Pythia 8 and a fast detector."""
    from jettok.jets.definition import JetDefinition
    from jettok.progress import show_progress
    from jettok.storage.shard_builder import simulate_shards
    from jettok.storage.simulation_sources import resolve_seed

    process_names = ",".join(process or ())
    if lhe and process_names:
        raise JettokError(f"give --lhe or --process, not both (got --lhe {lhe} and --process {process_names})")
    simulation = Simulation(
        jets=jets,
        processes=tuple(
            name.strip().lower() for name in (process_names.split(",") if process_names else DEFAULT_PROCESSES)
        ),
        seed=seed,
        pythia=tuple(pythia or ()),
        lhe=lhe,
        detector=detector,
        card=card,
        smear_tracks=smear_tracks,
        resonances=resonances,
    )
    default_radius, default_min_pt = simulation.get_default_jet_cuts()
    definition = JetDefinition(
        radius=default_radius if radius is None else radius,
        min_pt=default_min_pt if min_pt is None else min_pt,
        algorithm=algorithm,
    )
    simulation = resolve_seed(simulation, out)
    print(f"seed: {simulation.seed}", flush=True)
    with show_progress("simulating") as bar:
        cut_flow = simulate_shards(
            out, simulation, definition, workers=workers, scheduler=scheduler, progress=bar.set_count
        )
    print(cut_flow)

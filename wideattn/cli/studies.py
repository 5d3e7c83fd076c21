"""The commands that take a study."""

import re
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wideattn.system.errors import UserError

if TYPE_CHECKING:
    from wideattn.config.schema import Study

app = typer.Typer()

StudyName = Annotated[
    str, typer.Argument(metavar="STUDY", help="A preset's name, a TOML file, or a study's folder.")
]
Out = Annotated[
    str | None,
    typer.Option(
        metavar="DIR", help="The output folder; by default results/NAME, or STUDY itself."
    ),
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. The value is TOML."),
]


Hosts = Annotated[
    str | None,
    typer.Option(
        metavar="I/N",
        help='Share one mesh with other processes, as host I of N. With "auto", JAX finds them on '
        "a Cloud TPU slice or in a Slurm job.",
    ),
]
Coordinator = Annotated[
    str | None, typer.Option(metavar="HOST:PORT", help="With --hosts: where host 0 listens.")
]


def _place(flag: str, text: str) -> tuple[int, int]:
    """N/N is 0/N, so that numbering from 1 covers every place too."""
    match = re.fullmatch(r"(\d+)/([1-9]\d*)", text.strip())
    if not match or int(match[1]) > int(match[2]):
        raise UserError(f'{flag} takes I/N, with I from 0 to N - 1, such as 0/4, not "{text}".')
    return int(match[1]) % int(match[2]), int(match[2])


def among(hosts: str | None, coordinator: str | None) -> AbstractContextManager[None]:
    if hosts is None:
        if coordinator:
            raise UserError("--coordinator needs --hosts I/N.")
        return nullcontext()
    place = None if hosts == "auto" else _place("--hosts", hosts)
    from wideattn.parallel.hosts import joined

    return joined(place, coordinator)


def _load(study: str, overrides: list[str] | None) -> "Study":
    from wideattn.config.loading import parse_overrides
    from wideattn.study.loading import load_study

    return load_study(study, parse_overrides(overrides or []))


def _out(study: str, out: str | None) -> str | None:
    """The output folder, which by default for a study's own folder is that folder."""
    from wideattn.config.loading import presets
    from wideattn.store.study_folder import StudyFolder

    if out is None and study in presets() and Path(study, "study.toml").exists():
        raise UserError(
            f"{study} is both a preset and a study's folder. Write ./{study} for the folder, or "
            "give the preset an --out."
        )
    return study if out is None and StudyFolder.named(study) else out


@app.command()
def compare(
    study: StudyName,
    out: Out = None,
    overrides: Overrides = None,
    rerun: Annotated[
        list[str] | None,
        typer.Option(metavar="RUN", help='Train afresh: a run, a shape, or a pattern such as "*".'),
    ] = None,
    shard: Annotated[
        str | None,
        typer.Option(metavar="I/N", help="Only train share I of N, beside other such workers."),
    ] = None,
    jobs: Annotated[
        int | None,
        typer.Option(
            metavar="N",
            min=1,
            help="Runs to train side by side. By default as many as a CPU's cores and memory "
            "suit, and one on an accelerator. On GPUs, each gets a GPU of its own.",
        ),
    ] = None,
    hosts: Hosts = None,
    coordinator: Coordinator = None,
) -> None:
    """Train every run, profile, and report. Run it again to resume.

    Given a study's folder, it goes on with the study that is stored there, whatever its preset or
    its file has since become.

    --rerun clears its runs as the command starts, so if you stop it, leave the flag out when you go
    on. It also removes the report, so that an old one never looks current.
    """
    out = _out(study, out)
    loaded, share = _load(study, overrides), _place("--shard", shard) if shard else None
    with among(hosts, coordinator):
        from wideattn.study import runner

        results = runner.compare(loaded, out, rerun=rerun or (), shard=share, jobs=jobs)
    raise typer.Exit(int((results.status == "failed").any()))


@app.command()
def prepare(
    study: StudyName,
    overrides: Overrides = None,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="For a corpus: a folder or bucket, not the cache."),
    ] = None,
) -> None:
    """Read, tokenise and cache the data, and stop. Run it again to resume."""
    loaded = _load(study, overrides)
    from wideattn.report.render.formats import show
    from wideattn.store import storage
    from wideattn.study import preparing

    show(preparing.prepare(loaded, storage.path_of(out) if out else None))


@app.command()
def status(
    folder: Annotated[str, typer.Argument(metavar="DIR", help="A study's folder.")],
) -> None:
    """Show the runs done, running, stopped, failed and left, scores so far, and the time left.

    A stopped run was begun, and no process trains it now; its step is that of its checkpoint. A
    killed run shows as stopped at once on its own machine, and after two minutes elsewhere. The
    command only reads and needs no JAX, so it is safe beside a running study, from any machine that
    sees DIR, which may be a gs:// path.

    The time left counts only the models that have been timed, so until all have, it is a least
    time. It leaves out profiling, and assumes that as many runs go on training side by side as do
    now.
    """
    from wideattn.report.render.formats import show
    from wideattn.report.status import describe
    from wideattn.store import storage
    from wideattn.store.study_folder import StudyFolder

    show(describe(StudyFolder(storage.path_of(folder))))


@app.command()
def profile(
    study: StudyName,
    out: Out = None,
    overrides: Overrides = None,
    trace: Annotated[
        bool, typer.Option("--trace", help="Write a trace of each program, for XProf.")
    ] = False,
    hosts: Hosts = None,
    coordinator: Coordinator = None,
) -> None:
    """Measure latency and memory only. Needs no data; your own, if given, sizes the model."""
    out, loaded = _out(study, out), _load(study, overrides)
    with among(hosts, coordinator):
        from wideattn.profiling.profile import command

        command(loaded, out, trace)


@app.command()
def plan(
    study: StudyName,
    overrides: Overrides = None,
    target: Annotated[
        str | None,
        typer.Option(metavar="CHIP-N", help="Plan for other hardware, such as v5e-16 or h100-8."),
    ] = None,
    download: Annotated[
        bool, typer.Option("--download", help="With --target: check the data by downloading it.")
    ] = False,
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="With --target: write plan.csv and each compiled step."),
    ] = None,
) -> None:
    """Show shapes, parameters, FLOPs, memory and the number of runs. Trains nothing.

    At equal weights it says how close each shape comes to the budget, and gives the depth that
    Levine et al. (arXiv 2006.12467) suggest for a language model of that size. For a corpus, which
    it prepares, it gives the passes over the data and the size of the logits.

    A target is a100, a100-80gb, h100 or h200 with a count, or a TPU slice of up to 256 chips. For a
    shape that does not fit there, it names the train.accumulate, model.remat or mesh.fsdp that
    would make it. It warns of a setting that costs the fused kernel, and of sizes that fill the
    chip's tiles badly. It gives the least time that the study takes, and for models that are too
    small for the mesh, the command that runs them side by side. It also reads and checks the
    study's data.
    """
    if out and not target:
        raise UserError("--out needs --target, such as --target h100-8.")
    loaded = _load(study, overrides)
    from wideattn.profiling import plan as here
    from wideattn.profiling import target as elsewhere
    from wideattn.report.render.formats import show
    from wideattn.store import storage

    if target:
        typed = [study, *(word for one in overrides or [] for word in ("--set", one))]
        show(elsewhere.plan(loaded, target, download, storage.path_of(out) if out else None, typed))
    else:
        show(here.plan(loaded))


@app.command()
def config(study: StudyName, overrides: Overrides = None) -> None:
    """Print the resolved study as TOML, each key with its meaning."""
    from wideattn.config.keys import to_toml

    typer.echo(to_toml(_load(study, overrides)), nl=False)


@app.command()
def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Studies' folders.")],
    out: Annotated[
        str | None,
        typer.Option(metavar="DIR", help="For the report across them; by default results/summary."),
    ] = None,
) -> None:
    """Rebuild reports from finished runs. Several studies also get one across them all."""
    from wideattn.report import publish
    from wideattn.store import storage
    from wideattn.store.study_folder import StudyFolder

    studies = list(dict.fromkeys(StudyFolder(storage.path_of(folder)) for folder in folders))
    for study in studies:
        publish.report(study)
    if out or len(studies) > 1:
        publish.summary(studies, StudyFolder(storage.path_of(out or "results/summary")))

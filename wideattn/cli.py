"""Arguments in, one library call, output. Imports wait until a command needs them."""

import signal
import sys
from typing import TYPE_CHECKING, Annotated, Any

import typer

from wideattn.errors import Stopped, UserError

if TYPE_CHECKING:
    from wideattn.config.schema import Study

app = typer.Typer(
    help="Should this Transformer be wide or deep? Train, profile and compare shapes.",
    epilog="Exit status: 0 done, 1 some run failed, 2 bad usage or input.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

StudyName = Annotated[str, typer.Argument(metavar="STUDY", help="A preset's name or a TOML file.")]
Out = Annotated[
    str | None, typer.Option(metavar="DIR", help="The output folder; by default results/NAME.")
]
Overrides = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. The value is TOML."),
]


def _load(study: str, overrides: list[str] | None) -> "Study":
    from wideattn.config.loading import load_study, parse_overrides

    return load_study(study, parse_overrides(overrides or []))


@app.command()
def compare(
    study: StudyName,
    out: Out = None,
    overrides: Overrides = None,
    rerun: Annotated[
        list[str] | None,
        typer.Option(metavar="RUN", help='Train afresh: a run, a shape, or a pattern such as "*".'),
    ] = None,
) -> None:
    """Train every run, profile, and report. Run it again to resume."""
    loaded = _load(study, overrides)
    from wideattn.study import runner

    results = runner.compare(loaded, out, rerun=rerun or ())
    raise typer.Exit(int((results.status == "failed").any()))


@app.command()
def profile(study: StudyName, out: Out = None, overrides: Overrides = None) -> None:
    """Measure latency and memory only. Needs no data."""
    loaded = _load(study, overrides)
    from wideattn.profiling.profile import command

    command(loaded, out)


@app.command()
def plan(study: StudyName, overrides: Overrides = None) -> None:
    """Show shapes, parameters, FLOPs, memory and the number of runs. Trains nothing."""
    loaded = _load(study, overrides)
    from wideattn.profiling.plan import plan
    from wideattn.report.formats import show

    show(plan(loaded))


@app.command()
def config(study: StudyName, overrides: Overrides = None) -> None:
    """Print the resolved study as TOML, each key with its meaning."""
    from wideattn.config.printing import to_toml

    typer.echo(to_toml(_load(study, overrides)), nl=False)


@app.command()
def report(
    folders: Annotated[list[str], typer.Argument(metavar="DIR...", help="Studies' folders.")],
) -> None:
    """Rebuild reports from finished runs."""
    from etils import epath

    from wideattn.report import publish
    from wideattn.study.folder import StudyFolder

    for folder in folders:
        publish.report(StudyFolder(epath.Path(folder).expanduser()))


def _stop(number: int, _: Any) -> None:
    raise Stopped(number)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        app(prog_name="wideattn")
    except UserError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(2)
    except Stopped as stop:
        typer.echo("Stopped. Run the same command to go on.", err=True)
        sys.exit(128 + stop.signal)

"""The `tpu` commands."""

import math
import re
import secrets
import time
from pathlib import Path
from typing import Annotated

import typer

from launch import commands, options, preflight, studies
from launch.commands import Command, Failed, as_text, say
from launch.tpu import checks, gcloud, hosts, worker
from launch.tpu.hardware import Hardware
from launch.tpu.job import Job
from launch.tpu.session import Session
from launch.tpu.supervisor import Supervisor
from wideattn.system.errors import UserError

app = typer.Typer(help="Run studies on a Cloud TPU slice.", no_args_is_help=True)

Name = Annotated[str, typer.Argument(metavar="NAME", help="What you call this launch.")]


@app.command()
def run(
    name: Name,
    names: options.Studies,
    kind: Annotated[str, typer.Option("--type", help="v4-N, v5e-N, v5p-N or v6e-N.")],
    zone: Annotated[str, typer.Option(envvar="CLOUDSDK_COMPUTE_ZONE", help="Such as us-west4-a.")],
    project: Annotated[str, typer.Option(envvar="CLOUDSDK_CORE_PROJECT", help="The one to bill.")],
    out: Annotated[str, typer.Option(metavar="gs://DIR", help="Studies write to DIR/<name>.")],
    max_hours: Annotated[float, typer.Option(help="Delete the slice this long from now.")],
    overrides: options.Overrides = None,
    spot: Annotated[bool, typer.Option("--spot", help="Cheaper, and may be preempted.")] = False,
    independent: Annotated[
        bool, typer.Option("--independent", help="Give each host its own share of the runs.")
    ] = False,
    detach: Annotated[
        bool,
        typer.Option("--detach", help="Return once hosts that may delete their slice have begun."),
    ] = False,
    runtime: Annotated[
        str | None, typer.Option(help="Its version; by default the usual one.")
    ] = None,
    create_flags: Annotated[
        list[str] | None,
        typer.Option("--create", metavar="FLAG", help="For gcloud, as in --create=--reserved."),
    ] = None,
    idle_minutes: Annotated[
        float, typer.Option(help="Work that does not advance for this long has hung.")
    ] = 30,
    poll_seconds: Annotated[float, typer.Option(help="Time between checks.")] = 30,
    dry_run: options.DryRun = False,
) -> None:
    """Rent a slice, run the studies in order, and delete the slice.

    --max-hours includes waiting for capacity. Raise --idle-minutes if one compilation or download
    can take longer. With --independent, each host is confined to its four chips by
    TPU_PROCESS_BOUNDS and related variables.

    The slice's own name is the launch's plus a random ending, and this prints a command that
    deletes it from any machine. The other commands find the launch in your user state folder, or in
    WIDEATTN_LAUNCH_HOME.
    """
    queue, hardware = studies.load(names, overrides), Hardware.named(kind, runtime)
    checks.data_reaches_hosts(queue)
    checks.code_reaches_hosts(queue)
    preflight.check(queue, checks.machines(hardware, independent), checks.bucket(out))
    job = Job(
        slice_name=f"{checks.name(name)}-{secrets.token_hex(3)}",
        zone=zone,
        project=project,
        hardware=hardware,
        create_flags=(["--spot"] if spot else []) + checks.create_flags(create_flags or []),
        studies=list(queue),
        out=checks.bucket(out),
        independent=independent,
        deadline=time.time() + 3600 * checks.positive("--max-hours", max_hours),
        idle_seconds=math.ceil(60 * checks.positive("--idle-minutes", idle_minutes)),
        poll_seconds=checks.positive("--poll-seconds", poll_seconds),
    )
    session = Session.named(name)
    if dry_run:
        _print_plan(job, session)
        return
    checks.gcloud_is_installed()
    with session.locked():
        checks.name_is_free(job, session)
        session.begin(job, queue)
        checks.permitted(_bucket_probe(job, session), f"write to {job.out}")
        say(
            f"The slice is billed from when it is ready until the work ends, {max_hours:g} h from "
            f"now at the latest. To end it from any machine:\n  {as_text(gcloud.delete(job))}"
        )
        raise typer.Exit(Supervisor(session).supervise(detach))


@app.command()
def watch(name: Name, dry_run: options.DryRun = False) -> None:
    """Take up a launch again: replace a preempted slice, and delete it at the end."""
    session = _session(name)
    supervisor = Supervisor(session)
    if not _only_printed(dry_run, *_poll_commands(supervisor.job)):
        with session.locked():
            raise typer.Exit(supervisor.supervise(detach=False))


@app.command()
def status(name: Name, dry_run: options.DryRun = False) -> None:
    """Say whether the slice exists, and whether the work is done."""
    supervisor = Supervisor(_session(name))
    job = supervisor.job
    if _only_printed(dry_run, *_poll_commands(job)):
        return
    state, outcome = supervisor.state(), supervisor.outcome()
    work = {None: "not finished", 0: "done"}.get(outcome, "finished with failures")
    print(f"slice     {job.slice_name}: {state}, attempt {supervisor.session.attempt}")
    print(f"work      {', '.join(job.studies)}: {work}")
    print(f"deadline  {time.ctime(job.deadline)}")
    print(f"results   {job.out}")


@app.command()
def logs(
    name: Name,
    host: Annotated[int | None, typer.Option(min=0, help="By default all.")] = None,
    dry_run: options.DryRun = False,
) -> None:
    """Print the hosts' logs so far, over all attempts. Works after the slice is gone.

    In a mesh only one host tells of the work, and it may be any, so each attempt's longest log
    comes last.
    """
    job = _session(name).job()
    if host is not None and host >= job.hardware.hosts:
        raise UserError(f"--host must be below {job.hardware.hosts}, the number of hosts.")
    # In a mesh only JAX's process 0 tells of the work, and any host may be that one.
    hosts_wanted = "*" if host is None else host
    command = gcloud.read(job, f"logs/host-{hosts_wanted}-attempt-*.log")
    if not _only_printed(dry_run, command):
        try:
            print(_in_reading_order(commands.output_of(command)), end="")
        except Failed as error:
            raise Failed(f"No log; the host may not have started yet. {error}") from None


@app.command()
def fetch(
    name: Name,
    to: Annotated[
        Path, typer.Option(metavar="DIR", file_okay=False, help="The local folder.")
    ] = Path("results"),
    checkpoints: Annotated[
        bool, typer.Option(help="They are large, and needed to predict or resume.")
    ] = True,
    dry_run: options.DryRun = False,
) -> None:
    """Copy the results so far to DIR/<study's name>."""
    job = _session(name).job()
    missing = []
    for study in job.studies:
        command = gcloud.download(job, study, to.absolute() / study, checkpoints)
        if not _only_printed(dry_run, command):
            try:
                commands.output_of(command, timeout=None)
                say(f"Fetched {to / study}")
            except Failed as error:
                missing.append(f"Cannot fetch {study}; it may not have started. {error}")
    if missing:
        raise Failed("\n".join(missing))


@app.command()
def delete(name: Name, dry_run: options.DryRun = False) -> None:
    """Let the hosts save, and delete the slice. The results stay in the bucket."""
    supervisor = Supervisor(_session(name))
    job = supervisor.job
    if not _only_printed(dry_run, hosts.stop_command(job), gcloud.delete(job)):
        supervisor.session.cancelled.touch()
        supervisor.shut_down()


def _in_reading_order(text: str) -> str:
    """By attempt, and in each the longest log last, where a terminal leaves it in view."""
    pieces = re.split(r"(Host \d+ of \d+, attempt (\d+)\n)", text)
    found = zip(pieces[1::3], map(int, pieces[2::3]), pieces[3::3], strict=True)
    ordered = sorted(found, key=lambda log: (log[1], len(log[2])))
    return pieces[0] + "".join(heading + body for heading, _, body in ordered)


def _session(name: str) -> Session:
    return Session.named(checks.name(name))


def _only_printed(dry_run: bool, *planned: Command) -> bool:
    if dry_run:
        print(*map(as_text, planned), sep="\n")
    else:
        checks.gcloud_is_installed()
    return dry_run


def _poll_commands(job: Job) -> list[Command]:
    return [gcloud.list_slices(job), gcloud.read(job, "outcome")]


def _bucket_probe(job: Job, session: Session) -> Command:
    return gcloud.upload(job, session.folder / "job.json", "job.json")


def _print_plan(job: Job, session: Session) -> None:
    plan = {
        "Check the name and the bucket": [gcloud.list_slices(job), _bucket_probe(job, session)],
        "Ask for the slice": [gcloud.create(job, session.startup_script)],
        "Once it is ACTIVE": [
            hosts.access_command(job),
            *hosts.install_commands(job, session.bundle),
            *hosts.start_commands(job, attempt=1),
        ],
        "Host 0 then runs": [
            step for study in job.studies for step in worker.steps(job, study, host=0) if step
        ],
        "Until the work ends": _poll_commands(job),
        "At the end, and before asking again after a preemption": [gcloud.delete(job)],
    }
    for title, planned in plan.items():
        print(f"# {title}", *map(as_text, planned), sep="\n")

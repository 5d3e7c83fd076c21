"""The command that checks a machine."""

from typing import Annotated, Literal

import typer

app = typer.Typer()


@app.command()
def check_device(
    platform: Annotated[
        Literal["auto", "cpu", "gpu", "tpu"],
        typer.Option(help="Name one to fail if it is absent."),
    ] = "auto",
) -> None:
    """Try this machine's kernels, a short study and a resume. Exit status 1 if one fails.

    It compares the attention kernels with plain attention, trains over all devices, then stops a
    run with SIGTERM and resumes it. It needs no data and no checkout.
    """
    from wideattn.checks.device import checks

    failed = False
    for passed, finding in checks(platform):
        failed |= not passed
        typer.echo(f"{'ok    ' if passed else 'FAILED'}  {finding}")
    raise typer.Exit(int(failed))

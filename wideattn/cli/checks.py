"""The commands that check a machine, and a user's attention or block."""

import os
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


@app.command()
def check_attention(
    name: Annotated[
        str, typer.Argument(metavar="NAME", help='A built-in name, or "my_module:MyClass".')
    ],
) -> None:
    """Hold an attention type or a block to the laws of all. Exit status 1 if it breaks one.

    Padding and the other examples in a batch must not change an example's output. An empty input
    must give finite gradients, and every parameter a gradient. The fast readout must equal the full
    one, a new process must give the same bits, the model must overfit 32 examples, and a causal
    type must hide later positions.
    """
    # A second process must be able to start, and to give the same bits.
    os.environ["JAX_PLATFORMS"] = "cpu"
    from wideattn.checks.laws import LAWS, Subject

    subject, broken = Subject.named(name), False
    for law, holds in LAWS.items():
        broken |= not (held := holds(subject))
        typer.echo(f"{'ok    ' if held else 'FAILED'}  {law}")
    raise typer.Exit(int(broken))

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
    out: Annotated[
        str, typer.Option(metavar="DIR", help="The folder for device.json.")
    ] = "results/check-device",
) -> None:
    """Try this machine's kernels, a short study and a resume. Exit status 1 if one fails.

    It compares the attention kernels with plain attention, trains over all devices, then stops a
    run with SIGTERM and resumes it. A difference is held to what bfloat16 alone makes of the same
    inputs. Last it times one real training step, beside the bound that `plan` gives. It writes all
    of this to device.json, and needs no data and no checkout.
    """
    from wideattn.checks.device import as_json, checks
    from wideattn.store import owned, storage

    output, found = owned.Output(storage.path_of(out), "check-device"), []
    output.check(["device.json"])
    for check in checks(platform):
        found.append(check)
        typer.echo(f"{'ok    ' if check.passed else 'FAILED'}  {check.finding}")
    output.write({"device.json": as_json(found)})
    typer.echo(
        f"To tell us how it went, attach this to an issue: {output.folder / 'device.json'}",
        err=True,
    )
    raise typer.Exit(int(not all(check.passed for check in found)))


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

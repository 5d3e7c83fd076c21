"""The command line, and the exit status for each way of ending."""

import signal
import sys
from typing import Any

import typer

from launch import local, slurm
from launch.commands import Failed, say
from launch.tpu import cli as tpu
from wideattn.system.errors import Stopped, UserError

app = typer.Typer(
    help="Run wideattn studies on local GPUs, Slurm or Cloud TPU.",
    epilog="Exit status: 0 done, 1 something failed, 2 bad usage or input, and 128 plus its "
    "number after a signal.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("local")(local.run)
app.command("slurm")(slurm.submit)
app.add_typer(tpu.app, name="tpu")


def _stop(number: int, _: Any) -> None:
    raise Stopped(number)


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
            signal.signal(number, _stop)
    try:
        app(prog_name="python -m launch")
    except (UserError, Failed) as error:
        say(f"error: {error}")
        sys.exit(2 if isinstance(error, UserError) else 1)
    except Stopped as stop:
        say("Stopped. Run the same command to go on.")
        sys.exit(128 + stop.signal)


if __name__ == "__main__":
    main()

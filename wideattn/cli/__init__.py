"""Arguments in, one library call, output. Imports wait until a command needs them."""

import os
import signal
import sys
import traceback
from typing import Any

import typer

from wideattn.cli import checks, runs, scaling, studies, theory
from wideattn.system.allocator import keep_freed_memory
from wideattn.system.cache_folder import cache_folder, replace_damaged_programs
from wideattn.system.console import forgive_standard_error
from wideattn.system.errors import TRY_AGAIN, Stopped, UserError, WorkerDied

app = typer.Typer(
    help="Should this Transformer be wide or deep? Train, profile and compare shapes.",
    epilog="Exit status: 0 done; 1 some run failed; 2 bad usage or input; 75 after a crash, a "
    "worker's death, or an error of a bucket or the hub; 130 or 143 after Ctrl-C or SIGTERM.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (studies, scaling, runs, checks, theory):
    app.add_typer(commands.app)


def _stop(number: int, _: Any) -> None:
    raise Stopped(number)


def keep_compiled_programs() -> None:
    """Turns on JAX's cache before JAX is imported. The library leaves that to its user."""
    # Only host 0 writes this cache, and hosts that disagree on what it holds can hang.
    among_hosts = any(word.partition("=")[0] == "--hosts" for word in sys.argv)
    if not among_hosts:
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", os.fspath(cache_folder() / "compiled"))
        # Small models compile many programs that each take less than JAX's threshold of a second.
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.05")
        replace_damaged_programs(os.environ["JAX_COMPILATION_CACHE_DIR"])


def main() -> None:
    forgive_standard_error()
    if sys.argv[1:2] != ["prepare"]:  # which runs no model
        keep_freed_memory()
    keep_compiled_programs()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, _stop)
    try:
        app(prog_name="wideattn")
    except UserError as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(TRY_AGAIN if error.may_pass else 2)
    except WorkerDied as error:
        typer.echo(f"error: {error}", err=True)
        sys.exit(TRY_AGAIN)
    except Exception:  # Python's own status, 1, would tell a launcher that the study had finished
        traceback.print_exc()
        sys.exit(TRY_AGAIN)
    except Stopped as stop:
        is_rerun = any(word.startswith("--rerun") for word in sys.argv)
        but = ", without --rerun," if is_rerun else ""
        typer.echo(f"Stopped. Run the same command{but} to go on.", err=True)
        sys.exit(128 + stop.signal)

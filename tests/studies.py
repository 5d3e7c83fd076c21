"""A study that trains in a moment, through Python and through the command."""

import gc
import io
import multiprocessing
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

import wideattn

TINY = Path(__file__).parent / "tiny.toml"
ONE_RUN = {"shapes": ["1x2"], "seeds": [0]}


def tiny(overrides=None):
    return wideattn.load_study(TINY, overrides)


def programs_for(run):
    from wideattn.training.programs import Programs  # not every test waits for JAX
    from wideattn.training.spec import resolve

    return Programs(resolve(run))


def command(*arguments):
    return [sys.executable, "-m", "wideattn", *map(str, arguments)]


def cli(*arguments, **options):
    """The finished command. Without `options` it is forked from a process that has imported JAX."""
    if options:
        return subprocess.run(command(*arguments), capture_output=True, text=True, **options)
    forks = multiprocessing.get_context("forkserver")
    forks.set_forkserver_preload([__name__, "wideattn.study.runner", "wideattn.trained.run"])
    with tempfile.TemporaryDirectory() as folder:
        outputs = Path(folder, "stdout"), Path(folder, "stderr")
        process = forks.Process(target=_command, args=(arguments, dict(os.environ), outputs))
        process.start()
        process.join()
        printed = [file.read_text() for file in outputs]
    return subprocess.CompletedProcess(arguments, process.exitcode, *printed)


def _command(arguments, environment, outputs):
    from wideattn.cli import main

    for number, file in enumerate(outputs, 1):
        os.dup2(os.open(file, os.O_WRONLY | os.O_CREAT), number)
    gc.set_threshold(50_000)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv = ["wideattn", *map(str, arguments)]
    main()


def sets(*assignments):
    return [part for assignment in assignments for part in ("--set", assignment)]


def outcome(run):
    """All that a run learned, as it is on disk."""
    results = [(run / name).read_text() for name in ("predictions.csv", "result.json")]
    return [untimed(run / "metrics.jsonl"), *results]


def untimed(metrics):
    """The text of a metrics.jsonl, without what the clock decides."""
    return re.sub(r', "tokens_per_second": [\d.e+]+', "", metrics.read_text())


def curves_of(run):
    return pd.read_json(io.StringIO(untimed(Path(run, "metrics.jsonl"))), lines=True)

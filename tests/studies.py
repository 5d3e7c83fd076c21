"""A study that trains in a moment, through Python and through the command."""

import subprocess
import sys
from pathlib import Path

import wideattn

TINY = Path(__file__).parent / "tiny.toml"
ONE_RUN = {"shapes": ["1x2"], "seeds": [0]}


def tiny(overrides=None):
    return wideattn.load_study(TINY, overrides)


def command(*arguments):
    return [sys.executable, "-m", "wideattn", *map(str, arguments)]


def cli(*arguments, **options):
    return subprocess.run(command(*arguments), capture_output=True, text=True, **options)


def sets(*assignments):
    return [part for assignment in assignments for part in ("--set", assignment)]


def outcome(run):
    """All that a run learned, as it is on disk."""
    return [
        (run / name).read_text() for name in ("metrics.jsonl", "predictions.csv", "result.json")
    ]

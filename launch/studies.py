"""The queue of studies, checked and frozen before any machine is asked for."""

import os
import time
from collections.abc import Sequence
from pathlib import Path

from wideattn.config.keys import to_toml
from wideattn.config.loading import parse_overrides
from wideattn.config.schema import Study
from wideattn.config.sweep import slug
from wideattn.study.loading import load_study
from wideattn.system.errors import UserError

Queue = dict[str, Study]
"""Studies in order, each by the name of its folder under --out."""


def load(names: Sequence[str], overrides: Sequence[str] | None) -> Queue:
    queue: Queue = {}
    for name in names:
        study = load_study(name, parse_overrides(overrides or []))
        folder = slug(study.name)
        if folder in queue:
            raise UserError(
                f'Two studies are named "{study.name}" and would share a folder. '
                "Give each its own name."
            )
        queue[folder] = study
    return queue


def study_file(folder: Path, name: str) -> Path:
    return folder / f"{name}.toml"


def freeze(queue: Queue, folder: Path) -> None:
    """Writes self-contained copies, so that later edits leave waiting and resumed jobs alone."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, study in queue.items():
            study_file(folder, name).write_text(to_toml(study), encoding="utf-8")
    except OSError as error:
        raise UserError(f"Cannot write {folder}: {error.strerror}.") from None


def results_folder(out: str, name: str) -> str:
    return f"{out.rstrip('/')}/{name}"


def records_folder(out: str) -> Path:
    """Names a new local folder for one launch's frozen studies and logs."""
    root = Path("results" if "://" in out else out).expanduser().absolute()
    return root / "_launch" / f"{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}"

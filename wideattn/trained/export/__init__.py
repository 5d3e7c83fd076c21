"""A finished run in forms that need no wideattn: a file a format."""

import importlib
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

from etils import epath

from wideattn.system.errors import UserError

if TYPE_CHECKING:  # the command lists the formats, and must not wait for JAX
    from wideattn.trained.run import TrainedRun


class Format(NamedTuple):
    module: str
    """The module whose `export` writes it."""
    folder: str
    """The default folder, within the run's."""
    own_file: str
    """A file that no other format writes."""


FORMATS = {
    "jax": Format("trained.export.for_jax", "export", "model.jaxexport"),
    "onnx": Format("classify.onnx.export", "export-onnx", "model.onnx"),
    "hf": Format("trained.export.for_hf", "export-hf", "tokenizer_config.json"),
    "gguf": Format("trained.export.for_gguf", "export-gguf", "model.gguf"),
}


def export(
    run: "TrainedRun", name: str, out: epath.Path | None, calibrated: bool, abstain_below: float
) -> list[epath.Path]:
    """Writes the run in the format `name`, and returns the files."""
    folder = out or run.folder.path / FORMATS[name].folder
    options = (calibrated, abstain_below) if calibrated or abstain_below else ()
    if options and name != "onnx":
        raise UserError("--calibrated and --abstain-below are for a classifier's --format onnx.")
    files = module_for(name, folder).export(run, folder, *options)
    return [folder / file for file in files]


def module_for(name: str, folder: epath.Path) -> ModuleType:
    """The module of a format, if its libraries are here and `folder` can take its files."""
    form = FORMATS[name]
    if any((folder / other.own_file).exists() for other in FORMATS.values() if other != form):
        raise UserError(f"{folder} holds an export in another format. Choose another --out.")
    try:
        return importlib.import_module(f"wideattn.{form.module}")
    except ModuleNotFoundError as error:
        raise UserError(
            f'--format {name} needs the extra "{name}": pip install "wideattn[{name}]" ({error})'
        ) from None

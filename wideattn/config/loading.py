"""Reading a study from a preset or a file, through `extends` and overrides."""

import glob
import os
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from etils import epath
from pydantic_core import to_jsonable_python

from wideattn.config.keys import Settings, flatten, validate
from wideattn.config.schema import OF_EQUAL_WEIGHTS, OF_SHAPES, Study
from wideattn.config.sweep import check_count, models_of
from wideattn.config.train import BUDGETS, SOURCE
from wideattn.model.settings.attention import only_options_of
from wideattn.system.errors import UserError

PRESETS = Path(__file__).parent.parent / "presets"

# Of a language model's recipe: what a pretrained one has decided, or what would harm it.
_FROM_SCRATCH = (
    *("model.block", "model.width", "model.head_dim", "model.mlp_dim", "model.queries_per_key"),
    *("model.qk_norm", "model.zero_outputs", "model.tie_embeddings", "model.parameterisation"),
    *("model.base_width", "train.embedding_rate", "data.tokens", "data.vocabulary"),
)

Upgrade = Callable[[Settings], Settings]


def read_study(
    study: str | os.PathLike[str],
    overrides: Mapping[str, Any] | None = None,
    upgrade: Upgrade = dict,
) -> Study:
    """A preset or a file. `upgrade` gets the settings of each file that is read."""
    return resolved(_read(_find(os.fspath(study), epath.Path()), upgrade), overrides)


def resolved(settings: Settings, overrides: Mapping[str, Any] | None = None) -> Study:
    changes = flatten(to_jsonable_python(overrides or {}, fallback=lambda value: value.tolist()))
    _check_one_budget(changes)
    settings = _merge(settings, changes)
    loaded = validate({"hold": "total"} | settings if settings.get("sizes") else settings)
    check_count(loaded)
    models_of(loaded)  # every point of the sweep must be valid too
    return loaded


def parse(content: bytes, file: epath.Path) -> Settings:
    try:
        return flatten(tomllib.loads(content.decode("utf-8-sig")))
    except ValueError as error:
        raise UserError(f"Cannot read {file} as TOML in UTF-8: {error}.") from None


def parse_overrides(assignments: Iterable[str]) -> Settings:
    """The settings in `KEY=VALUE` arguments. A value is TOML, and a bare word is a string."""
    overrides = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals:
            raise UserError(f'--set takes KEY=VALUE, such as train.steps=100, not "{assignment}".')
        overrides[key.strip().replace('"', "")] = _parse_value(value.strip())
    return overrides


def _parse_value(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):  # the shell ate the items' quotes
            return [_parse_value(item.strip()) for item in text[1:-1].split(",")]
        return text


def presets() -> list[str]:
    return sorted(file.stem for file in PRESETS.glob("*.toml"))


def _find(name: str, folder: epath.Path) -> epath.Path:
    if name in presets():
        return epath.Path(PRESETS / f"{name}.toml")
    file = folder / epath.Path(name).expanduser()
    if not file.is_file():
        raise UserError(f'"{name}" is neither a file nor a preset ({", ".join(presets())}).')
    return file if "://" in os.fspath(file) else file.resolve()


def _read(file: epath.Path, upgrade: Upgrade, children: tuple[epath.Path, ...] = ()) -> Settings:
    if file in children:
        raise UserError(f"{file} extends itself, directly or through another file.")
    try:
        settings = upgrade(parse(file.read_bytes(), file))
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error}.") from None
    settings.setdefault("name", file.stem)
    for key in (
        "data.path",
        "data.extra_texts",
        "data.tokeniser",
        "model.pretrained",
        "train.teacher",
    ):
        if key in settings and (key, settings[key]) != ("train.teacher", SOURCE):
            settings[key] = _beside(file, settings[key])
        if isinstance(swept := settings.get(f"sweep.{key}"), list):
            settings[f"sweep.{key}"] = [_beside(file, path) for path in swept]
    _check_one_budget(settings)
    if "extends" not in settings:
        return settings
    parent = _find(str(settings.pop("extends")), file.parent)
    return _merge(_read(parent, upgrade, (*children, file)), settings)


def _beside(file: epath.Path, path: Any) -> Any:
    """A relative path, or a pattern, is looked for beside the study's file first."""
    if not isinstance(path, str) or "://" in path:
        return path
    matches = glob.iglob(path, root_dir=file.parent, recursive=True)  # noqa: PTH207
    if (file.parent / path).exists() or any(matches):
        return os.fspath(file.parent / path)
    return path


def _budgets_in(settings: Settings) -> list[str]:
    keys = {key.removeprefix("sweep.") for key, value in settings.items() if value is not None}
    return [f"train.{name}" for name in BUDGETS if f"train.{name}" in keys]


def _check_one_budget(settings: Settings) -> None:
    if len(given := _budgets_in(settings)) > 1:
        raise UserError(f"Both {given[0]} and {given[1]} are set. Keep one.")


def _merge(base: Settings, changes: Settings) -> Settings:
    """Setting a key also ends a sweep over it, and drops what it makes void."""
    replaced = {f"sweep.{key}" for key in changes}
    if set(OF_SHAPES) & changes.keys():
        replaced |= set(OF_SHAPES)
    if changes.get("sizes"):
        replaced |= {"parameters", "sweep.parameters"}
    if changes.get("parameters"):
        replaced.add("sizes")
    controlled = {key for key in base if key.startswith("compare.control.")}
    if any(key.startswith("compare.control.") for key in changes):
        replaced |= controlled
    replaced |= {f"compare.control.{key}" for key in changes}  # its sweep has ended
    if changes.get("hold", "total") not in OF_EQUAL_WEIGHTS:
        replaced |= {"parameters", "sizes", "width_multiple"}
    if budget := _budgets_in(changes):
        others = {f"train.{name}" for name in BUDGETS} - set(budget)
        replaced |= others | {f"sweep.{key}" for key in others}
    if changes.get("data.tokeniser"):
        replaced |= {"data.tokens", "data.vocabulary"}
    is_from_scratch = base.get("model.causal") and not base.get("model.pretrained")
    if changes.get("model.pretrained") and is_from_scratch:
        replaced |= set(_FROM_SCRATCH)
    if {"data.length", "sweep.data.length"} & changes.keys():
        replaced |= {"data.fit_length", "sweep.data.fit_length"}
    if any(key not in ("name", "seeds") and not key.startswith("mesh.") for key in changes):
        replaced.add("fitted")
    if used := changes.get("sweep.model.attention", changes.get("model.attention")):
        base = only_options_of(used if isinstance(used, list) else [used], base)
    return {key: value for key, value in base.items() if key not in replaced} | changes

"""A study as a flat table of dotted keys, the form in which studies are merged and compared."""

import difflib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from pydantic import ValidationError
from pydantic.fields import FieldInfo

from wideattn.config.schema import CompareConfig, MeshConfig, Study
from wideattn.model.settings.attention import owner_of
from wideattn.model.settings.section import Section
from wideattn.system.errors import UserError

Settings = dict[str, Any]
_TABLES_OF_KEYS = ("sweep.", "compare.control.")


def flatten(tree: Mapping[str, Any], prefix: str = "") -> Settings:
    flat: Settings = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat


def settings_of(study: Study) -> Settings:
    return flatten(study.model_dump())


def fields(section: type[Section] = Study, prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """A section's own keys come before its subsections, as TOML needs."""
    for name, field in section.model_fields.items():
        if not isinstance(field.default, Section | dict):
            yield prefix + name, field
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            yield from fields(type(field.default), f"{prefix}{name}.")


@cache
def defaults() -> Settings:
    return {key: field.default for key, field in fields()}


def show(value: Any) -> str:
    """A value as TOML writes it."""
    return "unset" if value is None else json.dumps(value, ensure_ascii=False)


def is_same(a: Any, b: Any) -> bool:
    """Whether two values of a setting are equal, as 0 and 0.0 are, or None and its word."""
    return a == b or show(a) == show(b) or (a is None and b in ("none", "all"))


def validate(settings: Settings) -> Study:
    """The study that these settings describe, or a message that names the key at fault."""
    tree: dict[str, Any] = {}
    for key, value in settings.items():
        _check_known(key)
        table = next((one for one in _TABLES_OF_KEYS if key.startswith(one)), None)
        *sections, name = key.split(".", table.count(".") if table else -1)
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[name] = value
    try:
        return Study.model_validate(tree)
    except ValidationError as errors:
        error = errors.errors()[0]
        key = ".".join(part for part in error["loc"] if isinstance(part, str))
        key = next((name for name in settings if key.startswith(f"{name}.")), key)  # of a union
        reason = error["msg"].removeprefix("Value error, ").replace("Input should", "it should")
        if error["type"] == "less_than_equal" and (most := error["ctx"]["le"]) > 1000:
            reason = f"the limit is {most:,.0f}"
        elif error["type"] == "too_long":
            reason = f"the limit is {error['ctx']['max_length']:,} values"
        shown = show(settings.get(key))
        shown = shown if len(shown) < 200 else f"{shown[:60]}..."
        at_fault = f"{key} = {shown}: " if key in settings else ""
        raise UserError(f"{at_fault}{reason}.") from None


def _check_known(key: str) -> None:
    name = key.removeprefix("sweep.").removeprefix("compare.control.")
    if name in defaults() or re.fullmatch(r"mesh\.shapes\.[^.]+\.(data|fsdp|tensor|pipeline)", key):
        return
    known = [*defaults(), "mesh.shapes.6x8.pipeline", "compare.control.model.block"]
    close = [k for k in known if k.startswith(f"{name}.") or name == k.rpartition(".")[2]]
    close = close or [other for other in known if owner_of(other) == (owner_of(name) or "")]
    close = close or [other for other in known if other.split(".")[-1] == name.split(".")[-1]]
    close = close or difflib.get_close_matches(name, known, n=1)
    hint = f"Did you mean {' or '.join(close)}? " if close else ""
    raise UserError(f'Unknown key "{key}". {hint}`wideattn config demo` lists every key.')


def _summary(field: FieldInfo) -> str:
    """The first line of a setting's meaning. The rest is for the reference."""
    return str(field.description).partition("\n")[0]


def to_toml(study: Study) -> str:
    """TOML that reads back as the same study, each key with its meaning."""
    settings = settings_of(study)
    if not study.counts_steps:
        settings["train.steps"] = None
    lines = []
    for section, keys in itertools.groupby(fields(), lambda item: item[0].rpartition(".")[0]):
        if section:
            lines += ["", f"[{section}]"]
        for key, field in keys:
            name, value = key.rpartition(".")[2], settings[key]
            assignment = f"# {name} =" if value is None else f"{name} = {show(value)}"
            lines.append(f"{assignment:<28} # {_summary(field)}")
    lines += ["", f"{'[mesh.shapes]':<28} # {_summary(MeshConfig.model_fields['shapes'])}"]
    for shape, sizes in study.mesh.shapes.items():
        lines += [f"{shape}.{axis} = {size}" for axis, size in sizes.items()]
    meaning = _summary(CompareConfig.model_fields["control"])
    lines += ["", f"{'[compare.control]':<28} # {meaning}"]
    lines += [f"{show(key)} = {show(value)}" for key, value in study.compare.control.items()]
    lines += ["", f"{'[sweep]':<28} # {_summary(Study.model_fields['sweep'])}"]
    lines += [f"{show(key)} = {show(values)}" for key, values in study.sweep.items()]
    return "\n".join(lines) + "\n"

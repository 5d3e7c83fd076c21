"""A study as TOML that reads back as the same study, each key with its meaning."""

import itertools

from pydantic.fields import FieldInfo

from wideattn.config.keys import fields, settings_of, show
from wideattn.config.schema import CompareConfig, MeshConfig, Study


def _summary(field: FieldInfo) -> str:
    """The first line of a setting's meaning. The rest is for the reference."""
    return str(field.description).partition("\n")[0]


def to_toml(study: Study) -> str:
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

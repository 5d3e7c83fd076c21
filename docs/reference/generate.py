"""Writes the pages of this folder from the code. Run it as `make reference`."""

import inspect
import itertools
import sys
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, get_type_hints

import griffe
import typer
from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

import launch.__main__
from wideattn import cli
from wideattn.config.keys import show
from wideattn.config.loading import PRESETS, read_study
from wideattn.config.schema import Study
from wideattn.model.settings.section import Section

HERE = Path(__file__).parent
ROOT = HERE.parents[1]

COMMON_SETTINGS = (
    *("shapes", "seeds", "hold", "sweep", "data.path", "data.text_column", "data.label_column"),
    *("data.length", "model.width", "train.steps", "train.epochs", "train.learning_rate"),
    *("train.batch", "mesh.platform", "profile.budget_ms"),
)
COMMON_PRESETS = {
    "hops-tiny": "See a study and its report, with no data",
    "classify": "Classify your own texts, from scratch",
    "distil": "Get the most accurate fast classifier of them",
    "corpus-small": "Train language models on your own documents",
    "ladder-small": "Choose the shape of a larger language model",
    "reshape": "Make a pretrained language model shallower",
    "imdb-byte-fused": "Repeat the wide-attention paper on a GPU or a TPU",
}
LIMITS = {
    "minimum": "At least",
    "exclusiveMinimum": "Above",
    "maximum": "At most",
    "exclusiveMaximum": "Below",
    "multipleOf": "A multiple of",
}
# Each module's docstring lists the files that it writes.
FILES = {
    "A study": "store.study_folder",
    "A run": "store.run_folder",
    "A profile": "profiling.profile",
    "A plan": "profiling.target",
    "A law": "scaling.command",
    "An export for ONNX Runtime": "classify.onnx.export",
    "An export for JAX": "trained.export.for_jax",
    "An export for transformers": "trained.export.for_hf",
    "An export for llama.cpp": "trained.export.for_gguf",
    "The covariance experiment": "theory.covariance",
    "The log-depth constructions": "theory.logdepth",
}
# These modules offer all of their `__all__`.
MODULES = (
    "wideattn",
    "wideattn.data",
    "wideattn.model",
    "wideattn.model.blocks",
    "wideattn.model.attention",
)
RETURNED = (
    "wideattn.trained.run.TrainedRun",
    "wideattn.report.notebook.Results",
    "wideattn.report.notebook.SeveralResults",
)
# What is listed here is released, and must keep working. Other members may change.
MEMBERS = {
    "TrainedRun": "predict generate labels study model temperature",
    "Results": "runs comparison profile curves study figure figure_names plot_curves",
    "SeveralResults": "studies",
    "Example": "inputs targets",
    "Source": "examples origin",
    "Task": "read signature options per_position text parse image_side",
    "Block": "attention_input after_attention add",
    "MlpBlock": "hidden mlp",
    "Attention": "attend first_row queries_of keys_of can_be_causal",
    "Architecture": "layers heads vocabulary classes length",
    "Transformer": "__call__ hidden_states",
    "Noise": "for_step",
}


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    assert not any("|" in cell for line in lines for cell in line), "a | would end its cell"
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def settings() -> Iterator[str]:
    yield "# Settings"
    yield (
        "Give a setting in [a study's file](../guides/studies.md#a-study-file), or with `--set`. "
        "The defaults are those of the wide-attention paper, and a preset changes some: "
        "`wideattn config PRESET` prints its values."
    )
    links = (f"[`{key}`](#{key.replace('.', '')})" for key in COMMON_SETTINGS)
    yield f"**Most people need only these:** {', '.join(links)}."
    for title, own in itertools.groupby(_fields(Study), lambda item: _section_of(item[0])):
        yield f"## {title}"
        for key, field in own:
            assert field.description, f"{key} needs a docstring"
            yield from (f"### `{key}`", field.description, f"*{_values(field)}*")


def _fields(section: type[Section], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    """Unlike those of `config.keys`, they include tables such as the sweep."""
    each = section.model_fields.items()
    for name, field in sorted(each, key=lambda item: isinstance(item[1].default, Section)):
        if isinstance(field.default, Section):
            yield from _fields(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def _section_of(key: str) -> str:
    return f"In [{key.partition('.')[0]}]" if "." in key else "Of the whole study"


def _values(field: FieldInfo) -> str:
    default = "Optional." if field.default is None else f"Default: `{show(field.default)}`."
    return " ".join([default, *_limits(Annotated[field.annotation, None, *field.metadata])])


def _limits(annotation: Any) -> Iterator[str]:
    schema = TypeAdapter(annotation).json_schema()
    kinds = schema.get("anyOf", [schema])
    for kind in kinds:
        if "enum" in kind:
            yield f"One of {', '.join(f'`{choice}`' for choice in kind['enum'])}."
        if kind.get("type") == "boolean" and len(kinds) > 1:
            yield "It can also be `true` or `false`."
        for name, words in LIMITS.items():
            if name in kind:
                yield f"{words} {kind[name]:,}."


def _purpose(file: Path) -> str:
    """The comment with which a study's file begins."""
    lines = itertools.takewhile(
        lambda line: line.startswith("#"), file.read_text("utf-8").splitlines()
    )
    return " ".join(line.removeprefix("# ") for line in lines)


def presets() -> Iterator[str]:
    yield "# Presets"
    yield "A preset is a study that comes with wideattn. Run it as `wideattn compare PRESET`."
    yield "## Where to start"
    yield table(["To", "Use"], ([use, f"**`{name}`**"] for name, use in COMMON_PRESETS.items()))
    yield "## All presets"
    rows = []
    for file in sorted(PRESETS.glob("*.toml"), key=lambda file: file.stem):
        study = read_study(file.stem)
        shapes = "a ladder" if study.sizes else ", ".join(map(str, study.family))
        if study.depths:  # whose heads follow from the data
            shapes = f"{', '.join(map(str, study.depths))} layers"
        shapes = shapes or "the source's, and shallower ones"
        is_fitted = study.data.fit_length
        length = "fitted to the texts" if is_fitted else f"{study.data.length:,}"
        rows.append([f"`{file.stem}`", f"`{study.data.task}`", shapes, length, _purpose(file)])
    yield table(["Preset", "Task", "Shapes", "Length", "What it is"], rows)


def experiments() -> Iterator[str]:
    folder = ROOT / "experiments"
    yield "# Experiments"
    yield (
        "These files are in the checkout's folder `experiments/`. "
        "[Reproducing](../findings/reproducing.md) says which have been run."
    )
    yield "## Studies"
    yield "Run one as `wideattn compare experiments/FILE`."
    files = sorted(folder.glob("**/*.toml"))
    studies = (
        file for file in files if "transitions" not in tomllib.loads(file.read_text("utf-8"))
    )
    rows = ([f"`{file.relative_to(folder).as_posix()}`", _purpose(file)] for file in studies)
    yield table(["File", "What it is"], rows)
    yield "## Scripts"
    scripts = sorted(folder.glob("*.py"))
    rows = (
        [f"`{file.name}`", file.read_text("utf-8").split("\n")[0].strip('"')] for file in scripts
    )
    yield table(["File", "What it is"], rows)


def commands() -> Iterator[str]:
    yield "# Commands"
    for name, app in (("wideattn", cli.app), ("python -m launch", launch.__main__.app)):
        group = typer.main.get_command(app)
        yield from (f"## `{name}`", f"{group.help} {group.epilog}")
        yield from _commands_of(name, group)


def _commands_of(prefix: str, group: Any) -> Iterator[str]:
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from _commands_of(f"{prefix} {name}", command)
            continue
        yield f"### `{prefix} {name}`"
        yield inspect.cleandoc(command.help).replace("<", "&lt;")
        types = get_type_hints(command.callback)
        rows = (_parameter(one, types[one.name]) for one in command.params)
        yield table(["Argument", "Meaning"], rows)


def _parameter(parameter: Any, annotation: Any) -> list[str]:
    typed = "" if annotation is bool else parameter.metavar or "VALUE"
    default = parameter.default
    facts = [parameter.help.replace("<", "&lt;"), *_limits(annotation)]
    if parameter.param_type_name == "option":
        typed = f"{' / '.join([*parameter.opts, *parameter.secondary_opts])} {typed}".strip()
    if parameter.required and parameter.param_type_name == "option":
        facts.append("Required.")
    elif default == sys.executable:
        facts.append("By default the Python that runs this.")
    elif default is True:
        facts.append("It is on by default.")
    elif default is not None and default is not False:
        facts.append(f"Default: `{default}`.")
    return [f"`{typed}`", " ".join(facts)]


def files(package: Any) -> Iterator[str]:
    yield "# Files"
    for title, module in FILES.items():
        yield f"## {title}"
        yield package[module].docstring.value.partition("\n\n")[2]


def python(package: Any) -> Iterator[str]:
    yield "# Python"
    yield (
        "These are the public names. Everything else may change. Using the library changes no "
        "setting of JAX or matplotlib."
    )
    everything = package.modules_collection
    for module in MODULES:
        yield f"## `{module}`"
        for name in everything[module].exports:
            yield from _described(everything[module][name])
    yield "## What the functions return"
    for path in RETURNED:
        yield from _described(everything[path])


def _described(thing: Any) -> Iterator[str]:
    yield f"### `{thing.name}`"
    if thing.is_function or (thing.is_class and "__init__" in thing.members):
        is_made_by_users = thing.path not in RETURNED and thing.name != "Task"
        if is_made_by_users:
            yield f"```python\n{_signature(thing)}\n```"
    yield thing.docstring.value
    members = [thing[name] for name in MEMBERS.get(thing.name, "").split()]
    rows = ([f"`{_signature(one)}`", " ".join(one.docstring.value.split())] for one in members)
    if members:
        yield table(["Member", "Meaning"], rows)


def _signature(thing: Any) -> str:
    if thing.is_attribute:
        return thing.name
    parts: list[str] = []
    for one in thing.parameters:
        if one.kind is griffe.ParameterKind.keyword_only and "*" not in "".join(parts):
            parts.append("*")
        if one.kind is griffe.ParameterKind.var_positional:
            parts.append(f"*{one.name}")
        elif one.kind is griffe.ParameterKind.var_keyword:
            parts.append(f"**{one.name}")
        elif one.name not in ("self", "cls"):
            constant = thing.module.attributes.get(str(one.default))
            default = constant.value if constant else one.default
            parts.append(one.name if default is None else f"{one.name}={default}")
    return f"{thing.name}({', '.join(parts)})"


def pages() -> dict[Path, str]:
    package = griffe.load("wideattn", search_paths=[ROOT])
    made = {
        "settings": settings(),
        "presets": presets(),
        "commands": commands(),
        "files": files(package),
        "python": python(package),
        "experiments": experiments(),
    }
    notice = "<!-- Generated from the code by `make reference`. -->"
    return {HERE / f"{name}.md": "\n\n".join([notice, *own]) + "\n" for name, own in made.items()}


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text, "utf-8")

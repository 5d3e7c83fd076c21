"""All that is known of earlier formats. What they stored is brought up to date as it is read.

So reading writes nothing. Each file carries its own version, and is replaced whole when a command
next writes it, so a folder may hold both formats, and a kill at any moment loses nothing.

Format 1 was written by three releases. The first had no `data.labels_as_text` and no
`data.train_unknown`, and only the third had `data.rules`, which was 1 in a folder of the others.
"""

import hashlib
import json
import re
import tomllib
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd
from etils import epath

from wideattn.config.keys import Settings, flatten, validate
from wideattn.config.schema import Study
from wideattn.config.sweep import (
    Run,
    as_columns,
    may_scale_other_attention,
    models_of,
    own_weights,
    untuned,
    values_of,
)
from wideattn.model.settings.section import is_own
from wideattn.store import storage
from wideattn.system.errors import UserError
from wideattn.system.hashing import digest

FORMAT_VERSION = 2
Json = dict[str, Any]


def check_format(version: int, path: epath.Path) -> None:
    if version > FORMAT_VERSION:
        raise UserError(
            f"{path} has format {version}, and this wideattn reads up to {FORMAT_VERSION}. "
            "Upgrade wideattn."
        )


# Settings


def printed_settings(found: Settings) -> Settings:
    """Any study file. A law's best.toml and a launch's frozen studies were printed in full."""
    return {key: value for key, value in found.items() if (key, value) != ("data.rules", 2)}


def stored_settings(found: Settings, version: int | None) -> Settings:
    """A study.toml or a config.toml. Format 1 stated no version."""
    if version:
        return found
    settings = {key: value for key, value in found.items() if key != "data.rules"}
    if may_scale_other_attention(settings):
        settings["model.scale_every_attention"] = False
    if found.get("data.rules") == 2:
        return settings
    task, tokens = settings["data.task"], values_of(settings, "data.tokens")
    settings.setdefault("data.train_unknown", task != "imdb-word" and "word" not in tokens)
    settings.setdefault("data.labels_as_text", task == "text")
    settings["data.fit_length"] = False  # the stored length was fitted by another rule
    study = validate(settings)
    if study.depths and study.sweep:  # the shapes did not follow a swept size
        settings |= {"depths": None, "shapes": list(map(str, study.family))}
    # One's own block was sized by the formula for the usual one.
    settings["fitted"] = [
        [run.model_name, f"model.{size}", getattr(run.study.model, size)]
        for run in models_of(validate(settings))
        if run.study.hold == "params" and is_own(run.study.model.block)
        for size in ("width", "mlp_dim")
    ]
    return settings


# A run's folder


def record(found: Json, folder: epath.Path, study: Callable[[], Study]) -> Json:
    """The run.json in `folder`."""
    if found["format_version"] > 1:
        return found
    names = sorted(Run({}, study()).own_code.values())
    modules = dict.fromkeys(name.partition(":")[0] for name in names)
    code = [
        {"wideattn": f"0.1.0+{package}"} | dict(zip(modules, hashes, strict=False))
        for package, *hashes in (one.split("+") for one in found["code"])
    ]
    card = found["data"] | {"reader": 1, "notes": []}
    if "scored" not in card:
        card["scored"] = _scored(folder / "predictions.csv") or card["fingerprint"]
    return found | {"code": code, "dtype": None, "data": card, "files": None}


def _scored(predictions: epath.Path) -> str | None:
    table = storage.read_csv(predictions) if predictions.exists() else pd.DataFrame()
    return digest(table.example.tolist(), table.label.tolist()) if "label" in table else None


def result(found: Json, study: Callable[[], Study]) -> Json:
    """A result.json."""
    if found.get("format_version") != 1 or "block_weights" in found:
        return found
    return {"temperature": None, "block_weights": own_weights(study())} | found


def encoder_tokeniser(file: epath.Path) -> bytes:
    """A tokenizer.json. A run of the second release read every special token's name as text."""
    content, config = file.read_bytes(), file.parent / "config.toml"
    if not (config.exists() and (file.parent / "run.json").exists()):
        return content
    stored = config.read_text("utf-8")
    if stored.startswith("# format") or flatten(tomllib.loads(stored)).get("data.rules") == 2:
        return content
    parts = json.loads(content)
    parts["added_tokens"] = [token for token in parts["added_tokens"] if not token["special"]]
    return json.dumps(parts).encode()


# A study's folder, and the other commands'


def profile(table: pd.DataFrame, models: Sequence[Run]) -> pd.DataFrame:
    """A profile.csv that has no profiled.toml. It knew the study's `models` by a hash."""
    names: dict[str, str] = {}
    for run in models:
        rows = table[~table.model.isin(names) & (table.length == run.study.data.positions)]
        for column, value in as_columns({"shape": str(run.shape)} | untuned(run.point)).items():
            if column in rows:
                cells = rows[column].astype(object).where(rows[column].notna(), None)
                rows = rows.loc[[value == cell or str(value) == str(cell) for cell in cells]]
        if len(rows):
            names[rows.model.iloc[0]] = run.model_name
    interval = ("latency_p95_low_ms", "latency_p95_high_ms")
    lacking = {name: table.latency_p95_ms for name in interval if name not in table}
    return table.assign(model=table.model.map(names), **lacking)


_OF_A_STUDY = {  # each table, and some of its header
    "results": "run,task,attention,shape,",
    "comparison": ",difference,low,high,verdict",
    "effects": ",difference,low,high,verdict",
    "scores": "shape,metric,seeds,score,",
    "likeness": "model,weights,layer,",
    "positions": ",position,accuracy\n",
    "depths": ",depth,accuracy,low,high\n",
}
_REPORTS = {  # by how its title begins: a report's command, and the tables beside it
    "Wide or deep": ("report --out", "results comparison"),
    "A law of shape": ("scaling", "fit compute valley shapes predictions"),
    "The tokens' cov": ("covariance", "correlation agreement distribution gamma ablation stopping"),
    "Log-depth constructions": ("logdepth", "logdepth"),
}


def written(folder: epath.Path) -> dict[str, list[str]]:
    """By command, the files that an earlier release seems to have written. It kept no record."""

    def content(name: str) -> str:
        file = folder / name
        return file.read_bytes().decode(errors="replace") if file.is_file() else ""

    def holding(pattern: str, text: str) -> list[str]:
        names = (str(file.relative_to(folder)) for file in folder.glob(pattern))
        return [name for name in names if text in content(name)]

    report, found = content("report.md"), dict[str, list[str]]()
    title = next((title for title in _REPORTS if report.startswith(f"# {title}")), None)
    command, tables = _REPORTS[title] if title else ("", "")
    if "\n[sweep]  " in content("study.toml") and any(folder.glob("runs/*/run.json")):
        own = (name for name, header in _OF_A_STUDY.items() if header in content(f"{name}.csv"))
        command, tables = "report", " ".join(own)
        found = {"compare": ["study.toml"], "faithfulness": holding("faithfulness.csv", ",random,")}
    if command:
        figures = re.findall(r"^!\[[\w-]+\]\((figures/[\w-]+)\.png\)$", report, re.MULTILINE)
        found[command] = [
            *(["report.md"] if title else []),
            *holding("report.html", '<html lang="en">\n<head>\n<meta charset="utf-8">'),
            *holding("recommendation.json", '"run_name"'),
            *holding("law.json", '"huber_sum"'),
            *holding("tables/*.tex", r"% Needs \usepackage{booktabs}."),
            *(f"{name}.{form}" for name in figures for form in ("png", "pdf")),
            *(f"{name}.csv" for name in tables.split()),
        ]
        mark, _, best = content("best.toml").partition("\n")
        found[command] += ["best.toml"] if digest(best) in mark else []
    if ",model,mode,readout," in content("profile.csv"):
        found["profile"] = ["profile.csv"]
    if ",least_chip_hours,source,target\n" in content("plan.csv"):
        found["plan"] = ["plan.csv", *holding("*.hlo", "HloModule")]
    return {name: [one for one in own if (folder / one).is_file()] for name, own in found.items()}


def is_explanation(page: bytes) -> bool:
    """Whether `explain` wrote the page, before it ended its pages with a hash."""
    return bool(re.search(rb"\n<title>What .* attends to</title>\n", page)) and b"<!--" not in page


_FIRST_SCRIPT = "1450363692a83024378bed8dc2a92de50c00cc50abd42329da36740891658324"
_OF_AN_EXPORT = (  # the keys by which the config.json of each format is known
    {"task", "labels", "architecture"},
    {"task", "labels", "blank_tokens"},
    {"model_type", "sha256"},
)


def export_config(found: Json, folder: epath.Path) -> Json:
    """A config.json, with the hashes by which an export knows its files, if it is an export's."""
    if "config_digest" in found or not any(keys <= found.keys() for keys in _OF_AN_EXPORT):
        return found
    if "sha256" not in found:  # only the script is likely to have been edited
        names = ("model.safetensors", "model.jaxexport", "model.onnx", "terms.json")
        files = [folder / name for name in (*names, "vocabulary.json", "tokenizer.json")]
        hashes = {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in files if f.is_file()}
        found = found | {"sha256": hashes | {"predict.py": _FIRST_SCRIPT}}
    return found | {"config_digest": digest(found)}

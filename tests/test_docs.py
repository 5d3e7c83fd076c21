"""The docs: the reference, the README's links, and the commands that need no download or chip."""

import json
import os
import random
import re
import shlex
import string
import subprocess
import sys
from pathlib import Path

import pytest

from docs.reference import generate
from tests import corpora
from tests.studies import command

ROOT = Path(__file__).parents[1]


def follow(page, folder, instead=None):
    """Runs the page's `sh` blocks, with `instead` replaced, and returns what the last printed."""
    text = (ROOT / "docs" / "tutorials" / f"{page}.md").read_text()
    for old, new in (instead or {}).items():
        text = text.replace(old, new)
    for code, name in re.findall(r"```python\n(# (\S+)\n.*?)```", text, re.DOTALL):
        (folder / name).write_text(code)
    for study in re.findall(r"```toml\n(.*?)```", text, re.DOTALL):
        (folder / "my-study.toml").write_text(study)
    environment = os.environ | {"PYTHONPATH": str(ROOT), "WIDEATTN_LAUNCH_HOME": str(folder)}
    for line in filter(None, "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)).splitlines()):
        name, *arguments = shlex.split(line, comments=True)
        program = {"wideattn": command(), "python": [sys.executable]}[name]
        done = subprocess.run(
            [*program, *arguments], capture_output=True, text=True, cwd=folder, env=environment
        )
        assert done.returncode == 0, f"{line}\n{done.stderr}"
    return done.stdout


@pytest.mark.slow
def test_the_tutorial_of_texts_ends_with_a_prediction_from_the_export(tmp_path):
    words = {"pos": "fine", "neg": "dull"}
    rows = (f"a {word} film {n},{label}\n" for n in range(100) for label, word in words.items())
    (tmp_path / "reviews.csv").write_text("text,label\n" + "".join(rows))
    short = {"train.steps=300": "train.steps=100"}
    assert json.loads(follow("texts", tmp_path, short))["label"] == "pos"


@pytest.mark.slow
def test_the_first_pass_of_a_language_model_ends_with_a_qwen3(tmp_path):
    (tmp_path / "documents").mkdir()
    rng = random.Random(0)
    words = ["".join(rng.choices(string.ascii_lowercase, k=5)) for _ in range(3000)]
    for number in range(200):
        (tmp_path / "documents" / f"{number}.txt").write_text(" ".join(rng.choices(words, k=200)))
    follow("language-model", tmp_path)
    config = json.loads((tmp_path / "my-model" / "config.json").read_text())
    assert (config["model_type"], config["num_hidden_layers"]) == ("qwen3", 4)
    report = (tmp_path / "results/first-lm/report.md").read_text()
    assert "all know little" in report and "--set train.tokens=400000 " in report


@pytest.mark.slow
def test_the_first_pass_of_reshaping_ends_with_a_file_for_llama_cpp(tmp_path):
    """On the hub's stand-in, which has 6 layers of 4 heads."""
    corpora.saved(tmp_path / "documents/a.jsonl", corpora.texts(1000))
    follow("reshaping", tmp_path, {"24x9": "4x4"})
    assert (tmp_path / "for-llama-cpp/model.gguf").read_bytes().startswith(b"GGUF")


@pytest.mark.slow
def test_the_tutorial_of_an_idea_pairs_it_with_its_control(tmp_path):
    short = {'"train.steps": 300': '"train.steps": 20, "seeds": [0, 1]'}
    assert "my_idea:SquaredRelu" in follow("idea", tmp_path, short)
    assert len((tmp_path / "results/idea/effects.csv").read_text().splitlines()) == 3


@pytest.mark.slow
def test_the_tutorial_of_a_pod_ends_with_the_commands_of_a_launch(tmp_path):
    assert "queued-resources create" in follow("pod", tmp_path)
    assert (tmp_path / "trial" / "report.html").exists()


def test_the_reference_is_current():
    for file, text in generate.pages().items():
        assert file.read_text("utf-8") == text, f"{file.name} is outdated: run `make reference`"


def test_what_the_reference_marks_as_common_exists():
    settings, presets = "\n".join(generate.settings()), "\n".join(generate.presets())
    assert all(f"### `{key}`" in settings for key in generate.COMMON_SETTINGS)
    assert all(f"| `{name}` |" in presets for name in generate.COMMON_PRESETS)


def test_every_link_of_the_readme_leads_somewhere():
    """To a whole file, since only `make docs` checks anchors, and on the other pages."""
    links = re.findall(r"\]\(([^:)]+)\)", (ROOT / "README.md").read_text())
    assert links
    assert [link for link in links if not (ROOT / link).exists()] == []

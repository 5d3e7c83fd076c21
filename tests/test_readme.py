"""The commands of the README and the tutorials that need no download or accelerator."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.studies import command

ROOT = Path(__file__).parents[1]


def follow(page, folder):
    """Runs the page's `sh` blocks as they stand, and returns what the last command printed."""
    words = {"pos": "fine", "neg": "dull"}
    rows = (f"a {word} film {n},{label}\n" for n in range(100) for label, word in words.items())
    (folder / "reviews.csv").write_text("text,label\n" + "".join(rows))
    text = (ROOT / page).read_text()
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
def test_the_commands_of_the_readme_run(tmp_path):
    assert "1x6" in follow("README.md", tmp_path)


@pytest.mark.slow
def test_the_first_tutorial_ends_with_a_prediction_from_the_export(tmp_path):
    assert json.loads(follow("docs/tutorial-texts.md", tmp_path))["label"] == "pos"


@pytest.mark.slow
def test_the_second_tutorial_ends_with_the_commands_of_a_launch(tmp_path):
    assert "queued-resources create" in follow("docs/tutorial-scaling.md", tmp_path)
    assert (tmp_path / "trial" / "report.html").exists()


def test_every_link_in_the_docs_leads_somewhere():
    for page in (ROOT / "README.md", ROOT / "experiments" / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([^:#)]*)#?([^:)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]

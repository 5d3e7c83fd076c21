"""The README's commands that need no download or accelerator, as they stand there."""

import re
import shlex
from pathlib import Path

import pytest

from tests.studies import cli

ROOT = Path(__file__).parents[1]


@pytest.mark.slow
def test_the_commands_run(tmp_path):
    words = {"pos": "fine", "neg": "dull"}
    rows = (f"a {word} film {n},{label}\n" for n in range(100) for label, word in words.items())
    (tmp_path / "reviews.csv").write_text("text,label\n" + "".join(rows))
    (block,) = re.findall(r"```sh\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    for line in filter(None, block.splitlines()):
        name, *arguments = shlex.split(line, comments=True)
        done = cli(*arguments, cwd=tmp_path)
        assert (name, done.returncode) == ("wideattn", 0), f"{line}\n{done.stderr}"
    assert (tmp_path / "results" / "demo" / "report.html").exists()


def test_every_link_in_the_docs_leads_somewhere():
    for page in (ROOT / "README.md", ROOT / "experiments" / "README.md", *ROOT.glob("docs/*.md")):
        for file, anchor in re.findall(r"\]\(([^:#)]*)#?([^:)]*)\)", page.read_text()):
            target = page.parent / file if file else page
            assert target.exists(), f"{page.name}: {file}"
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]

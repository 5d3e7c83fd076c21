"""No command replaces, removes or reads as data a file that is not its own to."""

import random
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import wideattn
from tests import corpora
from tests.scaling.tables import models
from tests.studies import ONE_RUN, TINY, sets, tiny
from wideattn.cli import app
from wideattn.data.corpus.files import files_of
from wideattn.store import storage
from wideattn.store.owned import Output
from wideattn.system.errors import UserError

STUDY = [TINY, *sets("shapes=[1x2]", "seeds=[0]", "train.steps=2")]
RUN = "../study/runs/1x2-seed0"
COMMANDS = {
    "compare": ["compare", *STUDY, "--rerun", "*"],
    "profile": ["profile", *STUDY],
    "report": ["report", "../study"],
    "plan": ["plan", *STUDY, "--target", "h100-1"],
    "scaling": ["scaling", "../losses.csv", "--flops", "1e19"],
    "logdepth": ["logdepth", "--length", 4, "--nodes", 2, "--samples", 1],
    "covariance": ["covariance", "--width", 4, "--depth", 2, "--samples", 2],
    "export": ["export", RUN],
    "explain": ["explain", RUN, "[MAX 2 9 ]"],
    "prepare": ["prepare", *corpora.arguments("../documents.jsonl")],
}
OTHERS = ("notes.md", "figures/mine.pdf", "tables/mine.tex", "runs/1x2-seed0/notes.txt")


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("owned")
    wideattn.compare(tiny(ONE_RUN), folder / "study")
    models().to_csv(folder / "losses.csv", index=False)
    corpora.saved(folder / "documents.jsonl", corpora.texts())
    return folder


def called(name, out):
    """The refusal, if there is one."""
    target = out / "page.html" if name == "explain" else out
    done = CliRunner().invoke(app, [*map(str, COMMANDS[name]), "--out", str(target)])
    assert done.exception is None or isinstance(done.exception, UserError), done.exception
    return done.exception


def put(folder, names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with (folder / name).open("ab") as file:
            file.write(b"\n# Mine.\n")
    return {name: (folder / name).read_bytes() for name in names}


@pytest.mark.slow
@pytest.mark.parametrize("name", COMMANDS)
def test_the_users_files_in_any_commands_folder_stay_as_they_are(name, inputs, monkeypatch):
    monkeypatch.setattr("wideattn.results.law.fit._RESAMPLES", 3)
    (inputs / name).mkdir()
    monkeypatch.chdir(inputs / name)
    assert called(name, Path("first")) is None
    written = [file.relative_to("first").as_posix() for file in Path("first").rglob("[!.]*.*")]
    # Those in the folders of runs, baselines and shards are named by wideattn alone.
    own = sorted(one for one in written if not one.startswith(("runs", "baselines", "shards")))
    rng = random.Random(name)
    for trial in range(4):
        out, is_used = Path(str(trial)), trial % 2 and name != "prepare"
        if is_used:  # so that what the user puts there is an edit
            shutil.copytree("first", out)
        taken = rng.sample(own, rng.randint(1, min(len(own), 3))) if trial < 3 else []
        files = put(out, [*OTHERS, *taken])
        refusal = called(name, out)
        assert {one: (out / one).read_bytes() for one in files} == files
        if taken != ["study.toml"] or not is_used:  # a comment leaves it the same study
            assert bool(refusal) == (bool(taken) or name == "prepare"), (taken, refusal)


def test_a_file_in_the_way_of_a_study_is_named_before_anything_trains(inputs, tmp_path):
    finished = inputs / "study"
    names = [file.relative_to(finished) for file in finished.rglob("[!.]*.*") if file.is_file()]
    names = [name for name in names if not {"baselines", "checkpoints"} & set(name.parts)]
    assert len(names) > 25
    for number, name in enumerate(names):
        put(out := tmp_path / str(number), [name])
        with pytest.raises(UserError, match=f"{name} is not from"):
            wideattn.compare(tiny(ONE_RUN), out)
        assert [file for file in out.rglob("[!.]*") if file.is_file()] == [out / name]


def test_a_rerun_keeps_the_users_files_and_removes_the_runs_own_export(inputs, tmp_path):
    out = shutil.copytree(inputs / "study", tmp_path / "out")
    assert CliRunner().invoke(app, ["export", str(out / "runs/1x2-seed0")]).exit_code == 0
    inside = "export/vocabulary.json", "vocabulary.json", "checkpoints/notes.txt", "stable/a.txt"
    files = put(out, [*OTHERS, *(f"runs/1x2-seed0/{name}" for name in inside)])
    wideattn.compare(tiny(ONE_RUN), out, rerun=["*"])
    assert {name: (out / name).read_bytes() for name in files} == files
    assert not (out / "runs/1x2-seed0/export/model.safetensors").exists()


def test_an_edit_of_the_stored_study_counts_unless_it_misdescribes_the_runs(inputs, tmp_path):
    file = shutil.copytree(inputs / "study", tmp_path / "out") / "study.toml"
    file.write_text(edited := file.read_text().replace("margin = 0.01", "margin = 0.02"))
    wideattn.compare(wideattn.load_study(file.parent), file.parent)
    assert file.read_text() == edited
    with pytest.raises(UserError, match="Make this change there too"):
        wideattn.compare(wideattn.load_study(file.parent, {"seeds": [0, 1]}), file.parent)
    file.write_text(edited.replace("steps = 12", "steps = 20"))
    with pytest.raises(UserError, match=r"train\.steps is 12 there and 20 here.*edited"):
        wideattn.load_results(file.parent)


def test_a_folder_that_lost_its_record_keeps_each_edit(inputs, tmp_path):
    out = shutil.copytree(inputs / "study", tmp_path / "out")
    put(out, ["effects.csv"])
    for _ in range(2):
        (out / ".wideattn-files.json").unlink()
        edited = put(out, ["report.md", "results.csv"] if _ else ["report.md"])
        assert CliRunner().invoke(app, ["report", str(out)]).exit_code == 0
        kept = [file.read_bytes() for file in out.glob("earlier-release/**/*.*")]
        assert all(content in kept for content in edited.values())
    assert (out / "effects.csv").exists()


def test_the_input_study_in_the_output_folder_is_not_written_over(tmp_path):
    file = shutil.copy(TINY, tmp_path / "study.toml")
    with pytest.raises(UserError, match=r"study\.toml is not from `wideattn compare`"):
        wideattn.compare(wideattn.load_study(file), tmp_path)
    assert file.read_bytes() == TINY.read_bytes()


def test_one_command_leaves_anothers_files_and_removes_its_own_stale_ones(tmp_path):
    folder = storage.path_of(tmp_path)
    Output(folder, "scaling").write({"report.md": "a", "best.toml": "b"})
    with pytest.raises(UserError, match="is not from `wideattn logdepth`"):
        Output(folder, "logdepth").write({"report.md": "c"})
    Output(folder, "scaling").write({"report.md": "d"})
    assert [file.read_text() for file in tmp_path.glob("[!.]*")] == ["d"]


def test_a_record_cannot_have_a_file_outside_its_folder_removed(tmp_path):
    Output(storage.path_of(tmp_path / "out"), "plan").write({"a": "mine"})
    (tmp_path / "a").write_text("mine")
    record = tmp_path / "out/.wideattn-files.json"
    record.write_text(record.read_text().replace('"a"', '"../a"'))
    Output(storage.path_of(tmp_path / "out"), "plan").write({})
    assert (tmp_path / "a").exists()


@pytest.mark.parametrize("pattern", ["", "**/*.md", "**/*"])
@pytest.mark.parametrize("place", ["results/first", "."])
def test_no_output_is_read_as_data(inputs, tmp_path, pattern, place):
    shutil.copytree(inputs / "study", tmp_path / place, dirs_exist_ok=True)
    CliRunner().invoke(app, ["export", f"{inputs}/study/runs/1x2-seed0", f"--out={tmp_path}/a"])
    own = put(tmp_path, ["a/chapter.md", "b/report.md", f"{place}/notes.md"])
    files, notes = files_of(str(tmp_path / pattern))
    assert {Path(file.path) for file in files} == {tmp_path / name for name in own}
    assert not notes

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import wideattn
from tests.studies import ONE_RUN, outcome, tiny
from wideattn.classify import distillation
from wideattn.classify.transfer import made_up, transfer_set
from wideattn.data import dataset
from wideattn.system.errors import Stopped, UserError
from wideattn.training import loop

WORDS = ("fine", "dull")
ROWS = pd.DataFrame(
    [(f"A {WORDS[n % 2]} film {n}", WORDS[n % 2]) for n in range(200)], columns=["text", "label"]
)
TRAIN = {"steps": 40, "eval_every": 20, "checkpoint_every": 20, "teacher": "2x1", "augment": 2}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    out = tmp_path_factory.mktemp("distil")
    ROWS.to_csv(out / "a.csv", index=False)
    return out


def study(folder, changes=None):
    data = {"task": "text", "path": str(folder / "a.csv"), "tokens": "word", "lowercase": True}
    model = {"scale_embeddings": True, "dropout": 0, "convolution": 3}
    return tiny({"seeds": [0], "data": data, "train": TRAIN, "model": model} | (changes or {}))


@pytest.fixture(scope="module")
def runs(folder):
    wideattn.compare(study(folder), folder / "out")
    return folder / "out/runs"


def test_the_student_learns_the_teachers_logits_and_the_report_counts_its_cost(folder, runs):
    teacher, student = (wideattn.load_run(runs / f"{shape}-seed0") for shape in ("2x1", "1x2"))
    assert teacher.study.train.teacher is None and student.result["test_accuracy"] == 1
    texts = transfer_set(dataset.load(student.study.data), 2)
    for chunk in texts.chunks(distillation._CHUNK):
        (file,) = folder.glob(f"out/teaching/*/{distillation.digest(chunk)}/logits.npy")
        chances = teacher.predict([text for (text,) in chunk])[["p(dull)", "p(fine)"]].to_numpy()
        np.testing.assert_allclose(np.diff(np.load(file)), np.diff(np.log(chances)), atol=1e-4)
    flops = pd.read_csv(folder / "out/results.csv").set_index("shape").flops
    labelling = len(texts) * teacher.result["forward_flops"]
    assert flops["1x2"] == flops["2x1"] + labelling + 40 * student.result["step_flops"]
    assert f"160 training, {len(texts) - 160} made-up" in (folder / "out/report.md").read_text()


def test_a_resumed_student_equals_an_unbroken_one_and_labels_nothing_again(
    folder, runs, tmp_path, monkeypatch
):
    def stop_after(save):
        def saving(self):
            save(self)
            if self.run.train.teacher and self.step == 20:
                monkeypatch.undo()
                raise Stopped(15)

        return saving

    monkeypatch.setattr(loop._Loop, "save", stop_after(loop._Loop.save))
    with pytest.raises(Stopped):
        wideattn.compare(study(folder), tmp_path)
    monkeypatch.setattr(distillation, "_labelled", None)
    wideattn.compare(study(folder), tmp_path)
    assert outcome(tmp_path / "runs/1x2-seed0") == outcome(runs / "1x2-seed0")


@pytest.mark.slow
def test_jobs_and_shards_give_the_same_students(folder, runs, tmp_path):
    both = study(folder, {"seeds": [1, 0]})
    wideattn.compare(both, tmp_path / "jobs", jobs=3)
    assert set(wideattn.compare(both, tmp_path / "shard", shard=(1, 2)).seed) == {0}
    for name in ("jobs", "shard"):
        assert outcome(tmp_path / name / "runs/1x2-seed0") == outcome(runs / "1x2-seed0")


def test_a_model_of_bytes_learns_from_a_finished_run_of_words(folder, runs, tmp_path):
    changes = {"train.teacher": str(runs / "2x1-seed0"), "data.tokens": "byte", "train.steps": 120}
    changes |= ONE_RUN | {"model.ngrams": [3], "train.class_weight": "balanced"}
    found = wideattn.compare(study(folder, changes), tmp_path)
    assert found.test_accuracy.item() > 0.9
    # The teacher may move, or be gone, but not change.
    changes |= {"train.teacher": str(shutil.copytree(runs / "2x1-seed0", tmp_path / "moved"))}
    for _ in ("moved", "gone"):
        assert wideattn.compare(study(folder, changes), tmp_path).equals(found)
        shutil.rmtree(tmp_path / "moved", ignore_errors=True)
    with pytest.raises(UserError, match="learned from other weights"):
        wideattn.compare(
            study(folder, changes | {"train.teacher": str(runs / "1x2-seed0")}), tmp_path
        )


@pytest.mark.slow
def test_the_best_rate_teaches_and_the_report_names_the_students_of_a_worse_one(folder, tmp_path):
    for rates in ([1e-9], [1e-9, 1e-2]):
        wideattn.compare(study(folder, {"sweep": {"train.learning_rate": rates}}), tmp_path)
    student = json.loads((tmp_path / "runs/1x2-learning_rate=0.01-seed0/result.json").read_text())
    assert student["teacher"]["run"] == "2x1-learning_rate=0.01-seed0"
    report = (tmp_path / "report.md").read_text().replace("\\", "")
    assert "1x2-learning_rate=1e-09-seed0 learned before a better run" in report


def test_the_teachers_classes_may_be_in_another_order(folder, runs, tmp_path):
    teacher = shutil.copytree(runs / "2x1-seed0", tmp_path / "teacher")
    record = json.loads((teacher / "run.json").read_text())
    record["data"]["labels"].reverse()  # so that it calls every dull film fine
    (teacher / "run.json").write_text(json.dumps(record))
    changes = {"train.teacher": str(teacher), "train.eval_every": 40}
    assert (
        wideattn.compare(study(folder, ONE_RUN | changes), tmp_path / "out").test_accuracy.item()
        == 0
    )


def test_a_teacher_that_will_not_do_is_refused_before_anything_is_written(folder, runs, tmp_path):
    ROWS.replace({"label": {"dull": "slow"}}).to_csv(tmp_path / "b.csv", index=False)
    for changes, message in [
        ({"data.seed": 1}, r"has trained on \d+ of this study's test texts"),
        ({"data.path": str(tmp_path / "b.csv")}, "other classes .* dull, slow"),
        ({"data.pair_column": "text"}, "both pairs"),
        ({"train.teacher": str(runs)}, "is not a run's folder"),
        ({"train.teacher": "4x4"}, "not among the shapes"),
        ({"data.extra_texts": "none.txt"}, "does not exist"),
        ({"train.denoise": 0.1}, "cannot be combined"),
    ]:
        with pytest.raises(UserError, match=message):
            own = ONE_RUN | {"train.teacher": str(runs / "2x1-seed0")} | changes
            wideattn.compare(study(folder, own), tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_students_of_a_failed_teacher_fail_with_the_reason(folder, tmp_path):
    found = wideattn.compare(study(folder, {"train.learning_rate": 1e30}), tmp_path)
    assert found.reason.str.partition(":")[0].tolist() == ["diverged", "no teacher"]


def test_other_extra_texts_are_refused_in_a_folder_that_has_students(folder, runs):
    (folder / "more.txt").write_text("a new text\n")
    with pytest.raises(UserError, match="learned from other extra"):
        wideattn.compare(study(folder, {"data.extra_texts": str(folder / "more.txt")}), runs.parent)


def test_no_text_for_the_teacher_is_held_out_or_of_a_held_out_group(tmp_path):
    rows = ROWS.assign(author=np.arange(200) // 2)
    again = rows.assign(text=rows.text + " again", label="")
    pd.concat([rows, again]).to_csv(tmp_path / "a.csv", index=False)
    (tmp_path / "more.txt").write_text("\n\n".join(["Brand new", *ROWS.text.str.upper()]))
    data = {"extra_texts": str(tmp_path / "more.txt"), "unlabelled": ["?"], "eval_examples": 3}
    data |= {"group_column": "author", "train_examples": "all"}
    loaded = dataset.load(study(tmp_path, {f"data.{k}": v for k, v in data.items()}).data)
    texts = transfer_set(loaded, 30)
    training, unlabelled, extra, *made_up = ([t for (t,) in chunk] for chunk in texts.chunks(999))
    assert unlabelled == [f"{text} again" for text in training]
    assert extra == ["Brand new", *map(str.upper, training)]
    held_out = set(ROWS.text) - set(training)
    assert texts.warnings == [
        f"left out: {len(held_out)} extra text(s) that are validation or test texts"
    ]
    assert len(made_up) == 30 and not held_out & {text for own in made_up for text in own}


def test_a_broken_unlabelled_row_is_left_out_with_a_warning(tmp_path, capsys):
    more = [{"text": text, "label": "?"} for text in ("whole", "cut \ud83d", "")]
    rows = [*ROWS.to_dict("records"), *more]
    (file := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows)))
    settings = {"data.path": str(file), "data.unlabelled": ["?"]}
    _, unlabelled = transfer_set(dataset.load(study(tmp_path, settings).data), 0).chunks(999)
    assert [text for (text,) in unlabelled] == ["whole"]
    warned = capsys.readouterr().err
    assert "half of a character" in warned and "line 202" in warned and "line 203" in warned


@pytest.mark.parametrize("space", [" ", ""])
def test_made_up_texts_are_spans_joins_and_replacements_in_any_script(space):
    texts = [space.join(chr(0x4E00 + 10 * n + i) for i in range(10)) for n in range(500)]
    found = [text for (text,) in made_up([[text] for text in texts], [0])]
    spans = np.mean([new in old for new, old in zip(found, texts, strict=True)])
    assert spans == pytest.approx(0.4, abs=0.06) and len(set(found) - set(texts)) > 450
    assert all(text == space.join(text.replace(" ", "")) for text in found)

"""Two real processes on loopback."""

import json
import signal
import socket
import subprocess
import sys

import pandas as pd
import pytest

import wideattn
from tests import corpora
from tests.language import checkpoints
from tests.pretrained.checkpoints import saved
from tests.studies import TINY, cli, command, curves_of, outcome, sets, tiny
from tests.study.test_distillation import ROWS
from tests.training.test_resume import SIGNALLED

RUN = "runs/2x2-seed0"
SETTINGS = sets("shapes=[2x2]", "seeds=[0]")


def two_hosts(out, *more, second_signals=(), study=(TINY, *SETTINGS), action="compare"):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    arguments = [action, *study, "--out", out, *more, "--coordinator", address]
    lines = [command(*arguments, "--hosts", f"{index}/2") for index in range(2)]
    if second_signals:
        lines[1][:3] = [sys.executable, "-c", SIGNALLED, *map(str, second_signals)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    processes = [subprocess.Popen(line, **pipes) for line in lines]
    try:
        logs = [process.communicate(timeout=400)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    return [process.returncode for process in processes], logs


@pytest.mark.slow
def test_two_hosts_match_one_and_resume_after_preemption_and_a_kill(tmp_path):
    wideattn.compare(tiny({"shapes": ["2x2"], "seeds": [0]}), tmp_path / "one")
    codes, logs = two_hosts(tmp_path / "two", *sets("profile.enabled=true"))
    assert codes == [0, 0], logs
    assert ["Report:" in log for log in logs] == [True, False]
    one, two = (curves_of(tmp_path / n / RUN) for n in ("one", "two"))
    pd.testing.assert_frame_equal(one, two, rtol=1e-5)
    one, two = (pd.read_csv(tmp_path / name / RUN / "predictions.csv") for name in ("one", "two"))
    pd.testing.assert_frame_equal(one, two, atol=2e-4)
    assert pd.read_csv(tmp_path / "two/profile.csv").query("mode == 'training'").collectives.all()

    out, at_step = tmp_path / "broken", ("wideattn.training.loop:_Loop", "validate_if_due")
    codes, logs = two_hosts(out, second_signals=(*at_step, 2, int(signal.SIGTERM)))
    assert (codes, "saved at step" in logs[0]) == ([143, 143], True), logs
    at_result = ("wideattn.inference.evaluation", "score", 1, int(signal.SIGKILL))
    codes, logs = two_hosts(out, second_signals=at_result)
    assert codes[1] == -signal.SIGKILL and codes[0] not in (0, 1, 2), logs
    codes, logs = two_hosts(out)
    assert (codes, "resuming" in logs[0]) == ([0, 0], True), logs
    assert outcome(out / RUN) == outcome(tmp_path / "two" / RUN)


@pytest.mark.slow
def test_two_hosts_match_one_on_a_corpus(tmp_path):
    file, run = corpora.saved(tmp_path / "a.jsonl", corpora.texts()), "runs/2x4-seed0"
    wideattn.compare(corpora.study(file), tmp_path / "one")
    codes, logs = two_hosts(tmp_path / "two", study=corpora.arguments(file, {"mesh.fsdp": 2}))
    assert codes == [0, 0], logs
    one, two = (tmp_path / name / run for name in ("one", "two"))
    curves = map(curves_of, (one, two))
    pd.testing.assert_frame_equal(*curves, rtol=1e-5)
    scores = (pd.read_csv(folder / "predictions.csv") for folder in (one, two))
    pd.testing.assert_frame_equal(*scores, rtol=1e-5)


@pytest.mark.slow
def test_two_hosts_match_one_in_distilling_a_pretrained_teacher(tmp_path):
    ROWS.to_csv(tmp_path / "a.csv", index=False)
    settings = {"data.path": tmp_path / "a.csv", "model.pretrained": saved(tmp_path / "bert")}
    settings |= {"train.teacher": "2x2", "train.steps": 6, "train.augment": 1, "seeds": 0}
    settings |= {"shapes": "[2x2,1x4]", "profile.enabled": "false"}
    study = ["distil", *sets(*(f"{key}={value}" for key, value in settings.items()))]
    assert cli("compare", *study, "--out", tmp_path / "one").returncode == 0
    codes, logs = two_hosts(tmp_path / "two", *sets("mesh.fsdp=2"), study=study)
    assert codes == [0, 0], logs
    runs = (tmp_path / name / "runs/1x4-seed0" for name in ("one", "two"))
    pd.testing.assert_frame_equal(*map(curves_of, runs), rtol=1e-4)


@pytest.mark.slow
def test_hosts_that_split_a_layer_share_rows_and_refuse_together(tmp_path):
    assert two_hosts(tmp_path, *sets("mesh.tensor=2"))[0] == [0, 0]
    codes, logs = two_hosts(tmp_path, *sets("train.steps=5"))
    assert codes == [2, 2]
    assert all("train.steps" in log for log in logs)


@pytest.mark.slow
def test_sigterm_during_a_save_or_a_profile_stops_both_hosts(tmp_path):
    # Every step is saved, so the checkpoint manager would be the next to ask JAX of preemption.
    saving = ("wideattn.training.checkpoints:Checkpoints", "save", 9, int(signal.SIGTERM))
    settings = sets("train.checkpoint_every=1", "train.steps=16", "profile.enabled=true")
    codes, logs = two_hosts(tmp_path, *settings, second_signals=saving)
    assert (codes, "saved at step" in logs[0]) == ([143, 143], True), logs
    profiling = ("wideattn.profiling.latency", "interleaved", 1, int(signal.SIGTERM))
    codes, logs = two_hosts(tmp_path, *settings, second_signals=profiling)
    assert (codes, (tmp_path / "profile.csv").exists()) == ([143, 143], False), logs


@pytest.mark.slow
def test_shards_only_train_and_a_plain_compare_reports(tmp_path):
    study = tiny({"shapes": ["1x2"], "seeds": [0, 1, 2], "train.steps": 1})
    shares = [wideattn.compare(study, tmp_path, shard=(index, 2)) for index in range(2)]
    assert [share.seed.tolist() for share in shares] == [[0, 2], [1]]
    assert wideattn.compare(study, tmp_path, shard=(4, 5)).empty
    assert not (tmp_path / "report.html").exists()
    assert wideattn.compare(study, tmp_path).equals(
        pd.concat(shares).sort_values("seed", ignore_index=True)
    )


@pytest.mark.slow
def test_two_hosts_search_and_score_test_sets_as_one_does(tmp_path):
    file = corpora.saved(tmp_path / "a.jsonl", corpora.texts())
    auto = {"train.learning_rate": "auto", "data.length": 32}
    wideattn.compare(corpora.study(file, auto), tmp_path / "one")
    codes, logs = two_hosts(tmp_path / "two", study=corpora.arguments(file, auto))
    assert codes == [0, 0], logs
    one, two = (pd.read_csv(tmp_path / name / "rates.csv") for name in ("one", "two"))
    pd.testing.assert_frame_equal(one, two, rtol=1e-2)

    checkpoints.saved(tmp_path / "model")
    tests = checkpoints.written(tmp_path / "pairs.jsonl", checkpoints.pairs(30, 0))
    given = tmp_path / "two", tmp_path / "model", "--tests", tests
    assert cli("evaluate", *given, "--out", tmp_path / "alone").returncode == 0
    codes, logs = two_hosts(tmp_path / "together", study=given, action="evaluate")
    assert codes == [0, 0], logs
    one, two = (pd.read_csv(tmp_path / name / "items.csv") for name in ("alone", "together"))
    pd.testing.assert_frame_equal(one, two, atol=1e-3)


@pytest.mark.slow
def test_two_hosts_match_one_in_reshaping_and_healing(tmp_path):
    checkpoints.saved(tmp_path / "source", layers=4, edit=checkpoints.mild)
    settings = checkpoints.reshaping(tmp_path / "source", shapes=["2x6"]) | {"train.steps": 6}
    study = ["reshape", *sets(*(f"{key}={json.dumps(value)}" for key, value in settings.items()))]
    assert cli("compare", *study, "--out", tmp_path / "one").returncode == 0
    for axis in ("fsdp", "pipeline"):
        codes, logs = two_hosts(tmp_path / axis, *sets(f"mesh.{axis}=2"), study=study)
        assert codes == [0, 0], "\n".join(logs)
        one, two = (tmp_path / name / "runs/2x6-seed0" for name in ("one", axis))
        pd.testing.assert_frame_equal(curves_of(one), curves_of(two), rtol=1e-3)
        scores = (pd.read_csv(folder / "predictions.csv") for folder in (one, two))
        pd.testing.assert_frame_equal(*scores, rtol=1e-3)

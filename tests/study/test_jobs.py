import ctypes
import faulthandler
import importlib
import math
import os
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import psutil
import pytest

import wideattn
from tests.studies import TINY, cli, command, outcome, sets, tiny
from wideattn.baselines import fitting
from wideattn.config.sweep import expand
from wideattn.parallel.sizes import Machine
from wideattn.store import progress
from wideattn.store.provenance import code_of
from wideattn.store.run_folder import RunFolder
from wideattn.store.storage import path_of
from wideattn.study import jobs
from wideattn.study.plan import Plan, Planned
from wideattn.system.errors import UserError, WorkerDied
from wideattn.system.processes import Child
from wideattn.training import optimisers
from wideattn.training.spec import resolve

LONG = {"shapes": ["1x2"], "train.steps": 1500, "train.eval_every": 500}
LONG |= {"train.checkpoint_every": 300}
AS_FLAGS = sets(*(f"{key}={value}" for key, value in LONG.items()))
NAMES = ["1x2-seed0", "1x2-seed1"]


def outcomes(out):
    return [outcome(out / "runs" / name) for name in NAMES]


@pytest.fixture(scope="module")
def in_one_process(tmp_path_factory):
    out = tmp_path_factory.mktemp("alone")
    wideattn.compare(tiny(LONG), out, jobs=1)
    return outcomes(out)


def training(out):
    """The command, once both of its workers have saved a checkpoint, and their processes."""
    arguments = command("compare", TINY, "--out", out, "--jobs", 2, *AS_FLAGS)
    parent = subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True)
    folders = [RunFolder(path_of(out / "runs" / name)) for name in NAMES]
    workers = {}
    while len(workers) < 2:
        assert parent.poll() is None, parent.stderr.read()
        for folder in folders:
            if folder.name not in workers and folder.saved_step():
                workers[folder.name] = psutil.Process(progress.read(folder).pid)
                workers[folder.name].suspend()  # or it might finish while the other compiles
        time.sleep(0.01)
    return parent, [workers[name] for name in NAMES]


@pytest.mark.slow
def test_a_script_with_no_main_guard_gets_the_results_of_one_process(tmp_path, in_one_process):
    (tmp_path / "script.py").write_text(
        "import wideattn\nprint('the script runs')\n"
        f"study = wideattn.load_study({str(TINY)!r}, {LONG})\n"
        "wideattn.compare(study, 'out', jobs=2)\n"
    )
    done = subprocess.run(
        [sys.executable, "script.py"], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("the script runs") == 1
    assert "Training 2 runs at a time" in done.stderr
    assert all(f"{name}: step 500, loss" in done.stderr for name in NAMES)
    assert outcomes(tmp_path / "out") == in_one_process


@pytest.mark.slow
def test_ctrl_c_saves_every_run_and_they_resume_bit_for_bit(tmp_path, in_one_process):
    parent, workers = training(tmp_path)
    parent.send_signal(signal.SIGINT)
    time.sleep(0.5)
    for worker in workers:
        worker.resume()
    log = parent.communicate()[1]
    assert parent.returncode == 130
    assert all(f"{name}: saved at step" in log for name in NAMES), log
    wideattn.compare(tiny(LONG), tmp_path, jobs=1)
    assert outcomes(tmp_path) == in_one_process


@pytest.mark.slow
def test_products_that_are_split_over_threads_round_alike_in_workers(tmp_path):
    large = {"shapes": ["2x1"], "model.width": 64, "model.mlp_dim": 128, "data.length": 128}
    study = tiny(large | {"train.batch": 32, "train.steps": 4})
    for count in (1, 2):
        wideattn.compare(study, tmp_path / str(count), jobs=count)
    assert outcome(tmp_path / "1/runs/2x1-seed0") == outcome(tmp_path / "2/runs/2x1-seed0")


@pytest.mark.slow
def test_a_dead_worker_is_reported_and_the_other_finishes(tmp_path, in_one_process):
    parent, (first, second) = training(tmp_path)
    first.kill()
    second.resume()
    log = parent.communicate()[1]
    assert parent.returncode == 75
    assert "the worker that trained 1x2-seed0 was killed" in log
    assert "error: 1x2-seed0 did not finish" in log
    assert outcome(tmp_path / "runs/1x2-seed1") == in_one_process[1]


@pytest.mark.slow
def test_a_killed_study_leaves_no_worker_and_resumes_bit_for_bit(tmp_path, in_one_process):
    parent, workers = training(tmp_path)
    parent.kill()
    parent.communicate()
    for worker in workers:
        worker.resume()
    assert cli("compare", TINY, "--out", tmp_path, "--jobs", 2, *AS_FLAGS).returncode == 0
    assert all(not w.is_running() or w.status() == psutil.STATUS_ZOMBIE for w in workers)
    assert outcomes(tmp_path) == in_one_process


@pytest.mark.slow
def test_a_workers_refusal_ends_the_study_with_its_message(tmp_path):
    run = expand(tiny(LONG))[0]
    with RunFolder(path_of(tmp_path / "runs" / run.name)).locked():
        done = cli("compare", TINY, "--out", tmp_path, "--jobs", 2, *AS_FLAGS)
    assert done.returncode == 2
    assert "1x2-seed0 is in use by another process" in done.stderr


def workers(asked, flops=10**12, settings=None, machine=None):
    runs = expand(study := tiny(settings))
    share = jobs.share_of(machine or Machine(), asked, runs)
    models = {run.model_name: Planned(resolve(run, share), {}, "", flops, None) for run in runs}
    return jobs.workers(asked, study, runs, Plan(None, share, models, {}, {}))


def test_by_default_cores_memory_and_the_amount_of_work_decide(monkeypatch):
    memory = SimpleNamespace(available=10**11)
    monkeypatch.setattr(jobs.memory, "free_on_host", lambda: memory.available)
    monkeypatch.setattr(jobs.joblib, "cpu_count", lambda: 8)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)), raising=False)
    assert [spec.cores for spec in workers(None)] == [[0, 1], [2, 3], [4, 5], [6, 7]]
    assert workers(None, flops=1000) == workers(1) == []
    memory.available = 2.5e9
    assert len(workers(None)) == 2


def test_a_part_that_a_notebook_defines_is_trained_there():
    own = {"train.optimiser": "__main__:make"}
    assert workers(None, settings=own) == []
    with pytest.raises(UserError, match="cannot import __main__:make"):
        workers(2, settings=own)


def test_own_code_gets_workers_only_when_asked_and_only_as_it_was_imported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    module, own = tmp_path / "edited_optimiser.py", {"train.optimiser": "edited_optimiser:make"}
    module.write_text("from optax import sgd as make\n")
    optimisers.factory_of(own["train.optimiser"])
    recorded = code_of(expand(tiny(own))[0])
    assert workers(None, settings=own) == []
    assert len(workers(2, settings=own)) == 2

    module.write_text("from optax import adam as make\n")
    assert code_of(expand(tiny(own))[0]) == recorded
    with pytest.raises(UserError, match="reload that after an edit"):
        workers(2, settings=own)
    importlib.reload(sys.modules["edited_optimiser"])
    assert code_of(expand(tiny(own))[0]) != recorded


def test_a_bug_in_a_worker_comes_back_with_its_traceback():
    with Child() as child, pytest.raises(RuntimeError, match=r"(?s)Traceback.*ValueError"):
        child.call(math.sqrt, -1).result()


def test_all_that_a_worker_prints_reaches_its_parent_even_if_it_crashes():
    lines = []
    with Child() as child:
        child.call(faulthandler.enable).result()  # which needs a real stream
        child.call(os.write, 1, b"from a library").result(lines.append)
        with pytest.raises(WorkerDied, match="died of Abort"):
            child.call(os.abort).result(lines.append)
    assert lines[0] == "from a library" and "Fatal Python error: Aborted" in "".join(lines)


def test_a_parent_without_standard_streams_hears_its_worker():
    script = (
        "import os; from wideattn.system.processes import Child; os.closerange(0, 3); "
        "os._exit(Child().call(os.write, 2, b'seven..').result(lambda _: None))"
    )
    assert subprocess.run([sys.executable, "-c", script], timeout=60).returncode == 7


@pytest.mark.skipif(sys.platform != "linux", reason="signals a thread by its id")
def test_an_idle_worker_ends_whichever_thread_gets_the_signal():
    with Child() as child:
        pid = child.call(os.getpid).result()
        thread = next(one.id for one in psutil.Process(pid).threads() if one.id != pid)
        assert ctypes.CDLL(None).tgkill(pid, thread, signal.SIGTERM) == 0
        with pytest.raises(WorkerDied, match="died of Terminated"):
            child.result(patience=30)


@pytest.mark.slow
def test_the_profile_does_not_compile_the_workers_step_again(tmp_path, empty_cache):
    settings = sets("shapes=1x2", "train.epochs=1", "train.schedule=cosine", "profile.enabled=true")
    done = cli("compare", TINY, "--out", tmp_path / "out", "--jobs", 2, *settings, timeout=600)
    assert done.returncode == 0, done.stderr
    assert len(list(empty_cache.glob("compiled/jit_step-*-cache"))) == 1


def test_gpus_are_shared_out_only_when_asked(monkeypatch):
    monkeypatch.setattr(jobs.machines, "is_free", lambda: True)
    gpus = Machine("gpu", 2, gpus=("5", "7"))
    assert workers(None, machine=gpus) == []
    assert [s.environment["CUDA_VISIBLE_DEVICES"] for s in workers(2, machine=gpus)] == ["5", "7"]
    with pytest.raises(UserError, match="each job needs a GPU of its own, and there are 2"):
        workers(3, machine=gpus)
    with pytest.raises(UserError, match="each job has one GPU"):
        workers(2, settings={"mesh.fsdp": 2}, machine=gpus)


@pytest.mark.slow
def test_a_report_needs_no_baseline_that_is_still_being_fitted(tmp_path, monkeypatch):
    monkeypatch.setattr(fitting, "_QUICK_TOKENS", 0)
    study = tiny({"shapes": ["1x2"], "seeds": [0]})
    wideattn.compare(study, tmp_path)
    (file,) = (tmp_path / "baselines").iterdir()
    whole = (tmp_path / "report.md").read_text()
    assert "token frequencies" in whole
    file.unlink()
    assert cli("report", tmp_path).returncode == 0
    early = (tmp_path / "report.md").read_text()
    assert "no baseline but the commonest label has been fitted" in early
    (floor,) = [line for line in whole.splitlines() if line.startswith("| commonest label")]
    assert floor.replace(" ", "") in early.replace(" ", "")


@pytest.mark.skipif(not hasattr(os, "sched_getaffinity"), reason="cores cannot be chosen here")
def test_a_worker_gets_all_cores_even_while_it_is_still_starting():
    cores = os.sched_getaffinity(0)
    with Child() as confined, Child() as freed:
        confined.confine_to([min(cores)])
        freed.confine_to([min(cores)])
        freed.confine_to(cores)
        assert confined.call(os.sched_getaffinity, 0).result() == {min(cores)}
        assert freed.call(os.sched_getaffinity, 0).result() == cores

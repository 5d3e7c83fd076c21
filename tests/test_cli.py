import signal
import sys
import tomllib

import pytest

from tests.studies import TINY, sets
from wideattn import cli


@pytest.fixture
def run(monkeypatch, capsys):
    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["wideattn", *map(str, arguments)])
        monkeypatch.setattr(signal, "signal", lambda *_: signal.SIG_DFL)
        with pytest.raises(SystemExit) as exit_:
            cli.main()
        return exit_.value.code, *capsys.readouterr()

    return run


def test_config_prints_toml(run):
    status, out, _ = run("config", "imdb-byte", *sets("seeds=[4]", "model.pool=mean"))
    study = tomllib.loads(out)
    assert (status, study["seeds"], study["model"]["pool"]) == (0, [4], "mean")


def test_plan_counts_runs_and_writes_nothing(run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    status, out, _ = run("plan", TINY, *sets("shapes=[1x2]"))
    assert (status, "2 runs" in out, list(tmp_path.iterdir())) == (0, True, [])


def test_a_failed_run_gives_status_1_and_its_report_can_be_rebuilt(run, tmp_path):
    failing = sets("shapes=[1x2]", "seeds=[0]", "mesh.memory_gb=1e-9")
    assert run("compare", TINY, "--out", tmp_path, *failing)[0] == 1
    page = (tmp_path / "report.html").read_text()
    (tmp_path / "report.html").unlink()
    assert run("report", tmp_path)[0] == 0
    assert (tmp_path / "report.html").read_text() == page


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["compare", "dem"], "neither a file nor a preset"),
        (["compare", "demo", "--set", "seeds"], "KEY=VALUE"),
        (["compare", "demo", "--set", "mesh.data=3"], "mesh.data"),
        (["compare", "imdb-byte", "--set", "data.path=absent.tar.gz"], "does not exist"),
        (["compare", TINY, "--out", TINY], "Cannot write"),
        (["report", "."], "no study.toml"),
        (["status", "."], "no study.toml"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    status, _, err = run(*arguments)
    assert (status, err.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])
    assert message in err

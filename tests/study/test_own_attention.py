import shutil

import pytest

import wideattn
from tests.studies import TINY, cli, sets, tiny
from wideattn.system.errors import UserError

EXAMPLE = TINY.parents[1] / "experiments/my_attention.py"


def test_the_manual_shows_the_example_that_is_tested():
    assert (
        EXAMPLE.read_text().partition("\n\n")[2]
        in (TINY.parents[1] / "docs/guides/extending.md").read_text()
    )


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent:Mine", "No module named"),
        ("json:loads", "must be a subclass"),
        ("wideattn.model.attention:Attention", "must define attend"),
    ],
)
def test_a_type_that_cannot_be_used_is_named(name, message):
    with pytest.raises(UserError, match=message):
        wideattn.build_model(tiny({"model.attention": name}), "1x2")


@pytest.mark.slow
def test_the_example_trains_and_obeys_the_laws_until_it_leaks_padding(tmp_path):
    module = shutil.copy(EXAMPLE, tmp_path / "my_attention.py")
    settings = sets("model.attention=my_attention:Sigmoid", "shapes=[2x1]", "seeds=[0]")
    assert cli("compare", TINY, *settings, cwd=tmp_path).returncode == 0
    assert cli("check-attention", "my_attention:Sigmoid", cwd=tmp_path).returncode == 0

    module.write_text(module.read_text().replace(") * valid", ")"))
    assert (
        "my_attention changed after the runs were trained"
        in cli("report", "results/tiny", cwd=tmp_path).stdout
    )
    checked = cli("check-attention", "my_attention:Sigmoid", cwd=tmp_path)
    assert (checked.returncode, checked.stdout.count("FAILED")) == (1, 1)
    assert "FAILED  extra padding" in checked.stdout

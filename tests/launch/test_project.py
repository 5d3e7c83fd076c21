"""What a slice's hosts get is enough to build wideattn, from a checkout or from a wheel."""

import pytest

from launch.tpu import project


def test_a_checkout_has_all_that_is_shipped():
    assert [name for name, path in project.shipped().items() if not path.exists()] == []


@pytest.mark.parametrize("home", [".", "launch/project"])
def test_the_build_files_are_those_of_this_copy(tmp_path, monkeypatch, home):
    (tmp_path / home).mkdir(parents=True, exist_ok=True)
    monkeypatch.setattr(project, "_ROOT", tmp_path)
    found = project.shipped()
    assert found["pyproject.toml"] == tmp_path / home / "pyproject.toml"
    assert found["wideattn"] == tmp_path / "wideattn"

import shutil

import pytest

import wideattn
from tests.studies import ONE_RUN, tiny


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """The folder of a finished study of one run. Tests that change it take `out`, a copy."""
    out = tmp_path_factory.mktemp("study")
    wideattn.compare(tiny(ONE_RUN), out)
    return out


@pytest.fixture
def out(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy")

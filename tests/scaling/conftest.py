import pytest

from wideattn.report.render.canvas import Drawing
from wideattn.results.law import fit


@pytest.fixture(autouse=True)
def quick(monkeypatch):
    """Few resamples, and no rendering, which the tests of the command do."""
    monkeypatch.setattr(fit, "_RESAMPLES", 6)
    monkeypatch.setattr(Drawing, "saved", lambda *_, **__: b"")

import gc
import os
import signal
import tempfile
from importlib import metadata
from pathlib import Path

import pytest

# Set before JAX loads, and inherited by the commands that tests start.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["no_proxy"] = "127.0.0.1,localhost"
# The hub is never asked. Its cache holds tiny stand-ins for the presets' models.
HUB_CACHE = tempfile.TemporaryDirectory()
os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": HUB_CACHE.name}
# Tiny models spend their time compiling, and most of that optimising.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0"
if metadata.version("jaxlib").startswith("0.10."):  # an XLA that lacks a flag aborts
    os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
gc.set_threshold(50_000)  # tracing makes many objects, and collecting took a fifth of the time
# Many tests compile the same small programs, so all of their processes share them.
os.environ["JAX_COMPILATION_CACHE_DIR"] = str(Path(__file__).parents[1] / ".pytest_cache/compiled")
os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
# A background job ignores Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    os.environ["WIDEATTN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def stand_in_on_the_hub():
    from tests.language import checkpoints
    from tests.pretrained.checkpoints import COMMIT, saved

    model = Path(HUB_CACHE.name, "models--sentence-transformers--all-MiniLM-L6-v2")
    saved(model / "snapshots" / COMMIT, layers=6, heads=12, width=96, positions=512)
    language = Path(HUB_CACHE.name, "models--HuggingFaceTB--SmolLM2-135M")
    checkpoints.saved(language / "snapshots" / COMMIT, layers=6, max_position_embeddings=256)
    for folder in (model, language):
        (folder / "refs").mkdir()
        (folder / "refs" / "main").write_text(COMMIT)


@pytest.fixture(scope="module", autouse=True)
def blank_figures(request):
    """Rendering takes a third of a tiny study's time. These files, and commands, do render."""
    rendering = ("report", "notebook", "depth", "chain", "profile", "own_texts", "sde", "logdepth")
    with pytest.MonkeyPatch.context() as patch:
        if request.path.stem.removeprefix("test_") not in rendering:
            patch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
        yield


@pytest.fixture(autouse=True)
def plans_by_formula(monkeypatch):
    """Whatever is installed. Tests of a compiler start the command, which this does not reach."""
    monkeypatch.setattr("wideattn.profiling.described.devices", lambda target: None)


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("WIDEATTN_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR")
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("WIDEATTN_TEST_DATA"):
        pytest.skip("WIDEATTN_TEST_DATA does not name a folder of real data")
    return Path(os.environ["WIDEATTN_TEST_DATA"]).resolve()

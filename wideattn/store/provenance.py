"""What made a result: the code that trained it, and the versions of its libraries."""

import json
import platform
import subprocess
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

from wideattn.config.sweep import Run
from wideattn.system import plugins
from wideattn.system.hashing import definitions_hash, digest

Code = dict[str, str]
"""By name, the version of wideattn, and a hash of each of the user's own modules."""

_PACKAGE = Path(__file__).parents[1]
COMMIT_FILE = "commit.txt"
"""In the package, where a launcher has copied it out of its checkout."""


def versions() -> dict[str, str]:
    names = ("wideattn", "jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
    return {"python": platform.python_version()} | {name: metadata.version(name) for name in names}


@cache  # an edit while a study runs does not change the code that runs
def commit() -> str:
    """The commit that the package is from, if that is known, with a hash of any changes to it."""
    if (_PACKAGE / COMMIT_FILE).exists():
        return (_PACKAGE / COMMIT_FILE).read_text().strip()
    if (_PACKAGE.parent / ".git").exists() and (head := _git("rev-parse", "HEAD")):
        changes = _git("diff-index", "--patch", "HEAD", ".")
        return f"{head[:12]}.changed.{digest(changes)[:8]}" if changes else head[:12]
    source = json.loads(metadata.distribution("wideattn").read_text("direct_url.json") or "{}")
    return source.get("vcs_info", {}).get("commit_id", "")[:12]  # as pip records a git address


def _git(*arguments: str) -> str:
    try:
        done = subprocess.run(["git", *arguments], cwd=_PACKAGE, capture_output=True)
    except OSError:  # it is not installed
        return ""
    return done.stdout.decode(errors="replace") if done.returncode == 0 else ""


def code_of(run: Run) -> Code:
    """The code that would train the run now."""
    version = f"{metadata.version('wideattn')}+{commit()}".removesuffix("+")
    return {"wideattn": version} | _own_modules(run)


def _own_modules(run: Run) -> Code:
    """Those that are here, since a report may be rebuilt far from them."""
    return {
        name.partition(":")[0]: definitions_hash(sources)
        for name in sorted(run.own_code.values())
        if (sources := plugins.sources(name)) is not None
    }


def edited_modules(run: Run, recorded: Iterable[Code]) -> list[str]:
    """The user's own modules that have changed since they trained the run."""
    now = _own_modules(run)
    return sorted({name for code in recorded for name in now if code.get(name) != now[name]})

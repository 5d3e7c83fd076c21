"""The commit that the package is from. A build runs this file without the dependencies."""

import hashlib
import subprocess
from functools import cache
from pathlib import Path

_PACKAGE = Path(__file__).parents[1]
FILE = "commit.txt"
"""In a package that a build or a launcher has copied out of its checkout."""


@cache  # an edit while a study runs does not change the code that runs
def commit() -> str:
    """The commit, with a hash of any changes to the package since. It is empty if unknown."""
    if (_PACKAGE / FILE).exists():
        return (_PACKAGE / FILE).read_text().strip()
    if not (_PACKAGE.parent / ".git").exists():
        return ""
    head, changes = _git("rev-parse", "HEAD")[:12].decode(), _git("diff-index", "-p", "HEAD", ".")
    return f"{head}.changed.{hashlib.sha256(changes).hexdigest()[:8]}" if changes else head


def _git(*arguments: str) -> bytes:
    try:
        done = subprocess.run(["git", *arguments], cwd=_PACKAGE, capture_output=True)
    except OSError:  # it is not installed
        return b""
    return done.stdout if done.returncode == 0 else b""

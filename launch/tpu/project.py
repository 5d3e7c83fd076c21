"""The code that a slice's hosts install. A build runs this file without the dependencies."""

from pathlib import Path

FILES = ("pyproject.toml", "constraints.txt", "README.md", "LICENSE", "hatch_build.py")
_ROOT = Path(__file__).parents[2]
IN_A_WHEEL = "launch/project"
"""Where a wheel keeps those files, which a checkout has at its top."""


def shipped() -> dict[str, Path]:
    """By their names on a host. Only these leave the machine, whatever else lies beside them."""
    home = _ROOT / IN_A_WHEEL if (_ROOT / IN_A_WHEEL).exists() else _ROOT
    packages = {name: _ROOT / name for name in ("wideattn", "launch")}
    return packages | {name: home / name for name in FILES}

"""Where prepared data and compiled programs are kept."""

import os
from pathlib import Path

import platformdirs


def cache_folder() -> Path:
    chosen = os.environ.get("WIDEATTN_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("wideattn")

"""Where prepared data and compiled programs are kept."""

import os
import re
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs


def cache_folder() -> Path:
    chosen = os.environ.get("WIDEATTN_CACHE")
    return Path(chosen).expanduser() if chosen else platformdirs.user_cache_path("wideattn")


def replace_damaged_programs(folder: str) -> None:
    """Lets JAX write an entry of its compilation cache afresh, where it cannot read one.

    JAX itself warns and never overwrites. It names only the function, so all of its entries go.
    """
    show = warnings.showwarning

    def show_or_mend(message: Any, *details: Any, **more: Any) -> None:
        damaged = re.match(r"Error reading persistent compilation cache .* '(\w+)':", str(message))
        entries = list(Path(folder).glob(f"{damaged[1]}-*-cache")) if damaged else []
        with suppress(OSError):  # the folder may be read-only
            for entry in entries:
                entry.unlink(missing_ok=True)
            if entries:
                return
        show(message, *details, **more)

    warnings.showwarning = show_or_mend

"""Adds to a build the commit, which runs record, and what a TPU's hosts need to build it again."""

import runpy
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class RecordCommit(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        found = runpy.run_path(f"{self.root}/wideattn/system/commit.py")
        name = f"wideattn/{found['FILE']}"
        if version == "editable":
            return
        if self.target_name == "wheel":
            project = runpy.run_path(f"{self.root}/launch/tpu/project.py")
            for one in project["FILES"]:
                build_data["force_include"][one] = f"{project['IN_A_WHEEL']}/{one}"
        if not Path(self.root, name).exists():
            self._folder = tempfile.TemporaryDirectory()  # which lasts until the build ends
            (file := Path(self._folder.name, "commit")).write_text(found["commit"]())
            build_data["force_include"][str(file)] = name

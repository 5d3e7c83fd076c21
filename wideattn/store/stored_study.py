"""A study as a folder keeps it: every setting, below a line that gives the format."""

import re

from etils import epath

from wideattn.config.keys import Settings, to_toml
from wideattn.config.loading import parse, resolved
from wideattn.config.schema import Study
from wideattn.store import migrate
from wideattn.system.errors import UserError

_FIRST_LINE = f"# format {migrate.FORMAT_VERSION}"


def text_of(study: Study) -> str:
    return f"{_FIRST_LINE}\n{to_toml(study)}"


def is_current(file: epath.Path) -> bool:
    return file.is_file() and file.read_bytes().startswith(_FIRST_LINE.encode())


def is_whole(content: bytes) -> bool:
    """Whether it lists every setting. Cut short, it would still be TOML, and take the defaults."""
    return b"\n[sweep]" in content and b"\n[mesh.shapes]" in content and content.endswith(b"\n")


def settings_in(file: epath.Path) -> Settings:
    try:
        content = file.read_bytes()
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror or error}.") from None
    stated = re.match(rb"# format (\d+)", content)
    if version := int(stated[1]) if stated else None:
        migrate.check_format(version, file)
    if not is_whole(content):
        raise UserError(f"{file} is damaged, or wideattn did not write it: it lacks settings.")
    try:
        return migrate.stored_settings(parse(content, file), version)
    except (UserError, KeyError) as error:
        raise UserError(f"{file} is damaged: {error}") from None


def read(file: epath.Path) -> Study:
    settings = settings_in(file)
    try:
        return resolved(settings)
    except UserError as error:
        raise UserError(f"{file} is damaged: {error}") from None

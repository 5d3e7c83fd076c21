"""Where a user's examples are: in a table, a table a split, a folder a class, or a TFDS dataset."""

import itertools
from collections.abc import Iterator

from etils import epath

from wideattn.config.data import DataConfig
from wideattn.console import warn
from wideattn.data import archives, records
from wideattn.data.records import Record
from wideattn.data.source import SPLIT_NAMES
from wideattn.errors import UserError

_NOTICES = ("LICENSE", "LICENCE", "README")


def split_records(path: str, config: DataConfig) -> Iterator[tuple[str, Record]]:
    """What names no split is train."""
    if path.startswith(archives.TFDS):
        yield from _of_tfds(path)
        return
    source = archives.locate(path)
    for split, part in (_splits(source) or {"train": source}).items():
        rows = _by_class(part, config) if part.is_dir() else records.read(part, config)
        yield from ((split, row) for row in rows)


def _visible(folder: epath.Path) -> list[epath.Path]:
    return sorted(e for e in archives.entries(folder) if not e.name.startswith((".", "__MACOSX")))


def _splits(source: epath.Path) -> dict[str, epath.Path]:
    parts: dict[str, epath.Path] = {}
    for entry in _visible(source) if source.is_dir() else ():
        if split := SPLIT_NAMES.get(entry.name.lower().partition(".")[0]):
            if split in parts:
                raise UserError(f"{parts[split]} and {entry} are both the {split} split.")
            parts[split] = entry
    if parts and "train" not in parts:
        raise UserError(f"{source} has a {min(parts)} split and no train.* file or folder.")
    for entry in _visible(source) if parts else ():
        is_table = entry.suffix.lower() in records.FORMATS and entry.stem.upper() not in _NOTICES
        if is_table and entry not in parts.values():
            warn(f"{entry} is left out: only train.*, validation.* and test.* are read")
    return parts


def _by_class(folder: epath.Path, config: DataConfig) -> Iterator[Record]:
    classes = [entry for entry in _visible(folder) if entry.is_dir()]
    if not classes:
        raise UserError(
            f"{folder} has neither train.* and test.* files nor a folder a class. "
            "For a single table, set data.path to that file."
        )
    numbers = itertools.count()
    for label in classes:
        for file in archives.walk(label):
            if file.name.lower() not in ("thumbs.db", "desktop.ini"):
                with records.opened(file, config) as text:
                    values = {config.text_column: text.read(), config.label_column: label.name}
                yield Record(str(folder), str(file.relative_to(folder)), values, next(numbers))


def _of_tfds(path: str) -> Iterator[tuple[str, Record]]:
    from wideattn.data import tfds_builders  # slow to import

    builder = tfds_builders.prepared(path.removeprefix(archives.TFDS))
    names = {key: f.names for key, f in builder.info.features.items() if getattr(f, "names", None)}
    splits = [split for split in builder.info.splits if split in SPLIT_NAMES]
    for split in splits:
        for number, (_, row) in enumerate(tfds_builders.rows(builder, [split]), 1):
            # TFDS gives an unlabelled example the label -1.
            named = {key: names[key][row[key]] if row[key] >= 0 else None for key in names}
            record = Record(f"{path}, {split}", f"row {number}", row | named, number - 1)
            yield SPLIT_NAMES[split], record

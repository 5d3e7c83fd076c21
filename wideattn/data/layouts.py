"""Where a user's examples are: in tables, by split or not, a folder a class, or a TFDS dataset."""

import itertools
from collections.abc import Iterator

from etils import epath

from wideattn.config.data import DataConfig
from wideattn.console import warn
from wideattn.data import archives, records, shards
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
    for split, parts in (_splits(source) or {"train": [source]}).items():
        tables = _shards_in(parts[0]) if parts[0].is_dir() else parts
        if not tables:
            rows = _by_class(parts[0], config)
        else:  # a single shard that the user names is read as it is
            rows = _joined(shards.whole(tables) if source.is_dir() else tables, config)
        yield from ((split, row) for row in rows)


def _joined(tables: list[epath.Path], config: DataConfig) -> Iterator[Record]:
    """With the rows numbered through all of them."""
    after = 0
    for table in tables:
        start = after
        for row in records.read(table, config):
            after = start + row.number + 1
            yield row._replace(number=start + row.number)


def _visible(folder: epath.Path) -> list[epath.Path]:
    return sorted(e for e in archives.entries(folder) if not e.name.startswith((".", "__MACOSX")))


def _is_table(entry: epath.Path) -> bool:
    is_data = entry.stem.upper() not in _NOTICES and entry.name not in shards.DESCRIPTIONS
    return is_data and bool(records.format_of(entry.name))


def _shards_in(folder: epath.Path) -> list[epath.Path]:
    """Empty if it has a folder a class."""
    entries = _visible(folder)
    if any(entry.is_dir() for entry in entries):
        return []
    # `datasets` keeps what it has computed from a save beside it.
    tables = [
        entry for entry in entries if _is_table(entry) and not entry.name.startswith("cache-")
    ]
    if folder.name.lower() in SPLIT_NAMES:
        return [table for table in tables if table.suffix.lower() != ".txt"]
    # In any other folder, tables may be anything, and are not joined unasked.
    return [table for table in tables if shards.SHARD.fullmatch(table.name)]


def _split_of(entry: epath.Path) -> str | None:
    shard = shards.SHARD.fullmatch(entry.name)
    name = shard["stem"].rpartition("-")[2] if shard else entry.name.partition(".")[0]
    return SPLIT_NAMES.get(name.lower())


def _with_shards(entries: list[epath.Path]) -> epath.Path | None:
    """A repository on the hub keeps its tables in data/, or in a folder a configuration."""
    folders = [entry for entry in entries if entry.is_dir()]
    found = [
        folder
        for folder in folders
        if folder.name == "data" or any(e.suffix == ".parquet" for e in archives.entries(folder))
    ]
    if len(found) > 1:
        names = ", ".join(folder.name for folder in found)
        raise UserError(f"{found[0].parent} holds several data sets: {names}. Give one's folder.")
    return found[0] if found else None


def _splits(source: epath.Path) -> dict[str, list[epath.Path]]:
    """For each, a folder, a table, or its shards."""
    entries = _visible(source) if source.is_dir() else []
    parts: dict[str, list[epath.Path]] = {}
    for entry in entries:
        if split := _split_of(entry):
            parts.setdefault(split, []).append(entry)
    if not parts:
        inner = _with_shards(entries)
        return _splits(inner) if inner else {}
    for split, own in parts.items():
        if len(own) > 1 and not all(shards.SHARD.fullmatch(entry.name) for entry in own):
            raise UserError(f"{own[0]} and {own[-1]} are both the {split} split.")
    shards.check_saved_splits(source, [own[0].name for own in parts.values()])
    if "train" not in parts:
        raise UserError(f"{source} has a {min(parts)} split and no train.* file or folder.")
    for entry in entries:
        if _is_table(entry) and not _split_of(entry):
            warn(f"{entry} is left out: only train.*, validation.* and test.* are read")
        elif entry.is_dir() and not _split_of(entry) and (entry / "state.json").exists():
            warn(f"{entry} is left out: only train, validation and test are read")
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

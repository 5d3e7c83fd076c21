"""Where a user's examples are: in tables, by split or not, a folder a class, or a TFDS dataset."""

import itertools
from collections.abc import Iterator
from urllib.parse import unquote

from etils import epath

from wideattn.config.data import DataConfig
from wideattn.data.readers import archives, records, shards, split_names
from wideattn.data.readers.records import Record
from wideattn.data.source import SPLIT_NAMES
from wideattn.system.console import some, warn
from wideattn.system.errors import UserError

# Data, though in no format that is read.
_UNREADABLE = (
    *("", ".xlsx", ".xls", ".ods", ".xml", ".feather", ".pkl", ".npy", ".npz", ".orc", ".avro"),
    *(".db", ".h5", ".zip", ".7z", ".tar", ".tgz", ".gz", ".zst", ".bz2", ".xz"),
)
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_MOST_NAMED = 5  # files of one folder


def split_records(path: str, config: DataConfig) -> Iterator[tuple[str, Record]]:
    """What names no split is train."""
    if path.startswith(archives.TFDS):
        yield from _of_tfds(path)
        return
    source = archives.locate(path)
    splits = _splits(source) or {"train": [source]}
    tables = {
        split: _tables_in(parts[0], parts[0] != source) if parts[0].is_dir() else parts
        for split, parts in splits.items()
    }
    if source.is_dir() and _is_partitioned(source) and splits.get("train") == [source]:
        tables = _by_split(tables["train"], source) or tables
    if source.is_dir():
        read = [own or _folders(splits[split][0]) for split, own in tables.items()]
        _warn_of_unread(source, set(itertools.chain(*read)))
    for split, own in tables.items():
        if not own:
            rows = _by_class(splits[split][0], config)
        else:  # a single shard that the user names is read as it is
            rows = _joined(_whole(own) if source.is_dir() else own, source, config)
        count = 0
        for count, row in enumerate(rows, 1):  # noqa: B007
            yield split, row
        if not count and split != "train":
            raise UserError(
                f"{splits.get(split, own)[0]} is the {split} split, and has no row to score. Fill "
                "it, or take it away to have a tenth of train held out."
            )


def _by_split(tables: list[epath.Path], source: epath.Path) -> dict[str, list[epath.Path]]:
    """The tables of partitions, by the split that each one's name or one of its folders gives."""
    found: dict[str, list[epath.Path]] = {}
    paths = [table.relative_to(source).as_posix() for table in tables]
    splits = split_names.splits_of(paths, source, trains_on_others=True)
    for table, split in zip(tables, splits, strict=True):
        found.setdefault(split or "train", []).append(table)
    return found


def _whole(tables: list[epath.Path]) -> list[epath.Path]:
    by_folder = itertools.groupby(tables, lambda table: table.parent)
    return [table for _, own in by_folder for table in shards.whole(list(own))]


def _joined(tables: list[epath.Path], source: epath.Path, config: DataConfig) -> Iterator[Record]:
    """The rows of all tables, numbered through, with the columns that their folders stand for."""
    after = 0
    for table in tables:
        start, folders = after, table.relative_to(source).parts[:-1]
        names = (unquote(name).removesuffix(_NO_VALUE) for name in folders if "=" in name)
        partition = dict(name.split("=", 1) for name in names)
        for row in records.read(table, config):
            after = start + row.number + 1
            yield row._replace(number=start + row.number, values={**partition, **row.values})


def _warn_of_unread(source: epath.Path, read: set[epath.Path]) -> None:
    def unread(entry: epath.Path) -> list[str]:
        if entry in read or entry.name.startswith("cache-"):
            return []
        name = str(entry.relative_to(source))
        if not entry.is_dir():
            is_other_data = (
                entry.suffix.lower() in _UNREADABLE and name.lower() not in shards.NOTICES
            )
            return [name] if _is_table(entry) or is_other_data else []
        inner = [one for child in _visible(entry) for one in unread(child)]
        return [f"{name}/ with its {len(inner):,} files"] if len(inner) > _MOST_NAMED else inner

    if names := [name for entry in _visible(source) for name in unread(entry)]:
        warn(
            f"left out of {source}: {some(names, most=30)}. Only train, validation and test are "
            "read, as tables or folders, or else a folder a class"
        )


def _folders(folder: epath.Path) -> list[epath.Path]:
    return [entry for entry in _visible(folder) if entry.is_dir()]


def _is_partitioned(folder: epath.Path) -> bool:
    """Whether it has a folder such as year=2023 for each value of a column, as Spark saves."""
    folders = _folders(folder)
    return bool(folders) and all("=" in one.name for one in folders)


def _is_more_than_a_text(file: epath.Path) -> bool:
    return _is_table(file) and records.has_columns(file.name)


def _visible(folder: epath.Path) -> list[epath.Path]:
    return sorted(e for e in archives.entries(folder) if not e.name.startswith((".", "__MACOSX")))


def _is_table(entry: epath.Path) -> bool:
    is_data = entry.stem.lower() not in shards.NOTICES and entry.name not in shards.DESCRIPTIONS
    return is_data and bool(records.format_of(entry.name))


def _tables_in(folder: epath.Path, is_split: bool) -> list[epath.Path]:
    """The folder's tables, or none if it has a folder a class."""
    entries = _visible(folder)
    if _is_partitioned(folder):
        files = (file for part in _folders(folder) for file in archives.walk(part))
        return list(filter(_is_more_than_a_text, files))
    if any(entry.is_dir() for entry in entries):
        return []
    # `datasets` keeps what it has computed from a save beside it.
    tables = [
        entry for entry in entries if _is_table(entry) and not entry.name.startswith("cache-")
    ]
    if is_split or split_names.plain_split(folder.name):
        return [table for table in tables if table.suffix.lower() != ".txt"]
    # In any other folder, tables may be anything, and are not joined unasked.
    return [table for table in tables if shards.SHARD.fullmatch(table.name)]


def _may_be_a_split(entry: epath.Path) -> bool:
    """A folder of nothing but texts is a class, even one that is called training."""
    if not entry.is_dir():
        return _is_table(entry) or entry.suffix.lower() in _UNREADABLE
    return any(inner.is_dir() or _is_more_than_a_text(inner) for inner in _visible(entry))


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
    """The folder, the table or the shards of each split."""
    entries = _visible(source) if source.is_dir() else []
    parts: dict[str, list[epath.Path]] = {}
    candidates = list(filter(_may_be_a_split, entries))
    names = [f"{entry.name}/" if entry.is_dir() else entry.name for entry in candidates]
    splits = split_names.splits_of(names, source, trains_on_others=False)
    for entry, split in zip(candidates, splits, strict=True):
        if split:
            parts.setdefault(split, []).append(entry)
    if not parts:
        inner = _with_shards(entries) if entries and not _is_partitioned(source) else None
        return _splits(inner) if inner else {}
    for split, own in parts.items():
        if len(own) > 1 and not all(shards.SHARD.fullmatch(entry.name) for entry in own):
            raise UserError(
                f"{own[0]} and {own[-1]} are both the {split} split. Keep one, or to join tables, "
                f"put them in a folder called {split}."
            )
    shards.check_saved_splits(source, [own[0].name for own in parts.values()])
    if "train" not in parts:
        raise UserError(f"{source} has a {min(parts)} split and no train.* file or folder.")
    return parts


def _by_class(folder: epath.Path, config: DataConfig) -> Iterator[Record]:
    classes = _folders(folder)
    if not classes:
        raise UserError(
            f"{folder} has neither train.* and test.* files nor a folder a class. "
            "For a single table, set data.path to that file."
        )
    named = {split_names.plain_split(one.name) for one in classes}
    if {"train"} < named and None not in named:
        raise UserError(
            f"The splits in {folder} hold texts and no labels. Give each a table, or a folder a "
            "class."
        )
    if others := [one.name for one in classes if not _is_class(one, config)]:
        raise UserError(
            f"The folders {some(others)} in {folder} are not classes of texts: they hold tables or "
            "splits, or are parts of one table. Give one's folder, or one table, as data.path."
        )
    if not config.labels_as_text:
        _check_inner_folders(folder, classes)
    numbers = itertools.count()
    for label in classes:
        for file in archives.walk(label):
            if _is_more_than_a_text(file):
                warn(f"left out: {file}, which is a table among the texts of a class")
            elif file.name.lower() not in ("thumbs.db", "desktop.ini"):
                with records.opened(file, config) as text:
                    values = {config.text_column: text.read(), config.label_column: label.name}
                yield Record(str(folder), str(file.relative_to(folder)), values, next(numbers))


def _check_inner_folders(folder: epath.Path, classes: list[epath.Path]) -> None:
    """Refuses folders that every class has, since those may be the real classes."""
    shared = set.intersection(*({inner.name for inner in _folders(one)} for one in classes))
    if len(shared) < 2:
        return
    raise UserError(
        f"{some([one.name for one in classes])} in {folder} each hold the folders "
        f"{some(sorted(shared))}, so either may be the classes. For the inner ones, give one's "
        "folder, or name the outer ones train, validation and test. For the outer ones, --set "
        "data.labels_as_text=true"
    )


def _is_class(folder: epath.Path, config: DataConfig) -> bool:
    entries = _visible(folder)
    column, equals, _ = folder.name.partition("=")
    has_train = any(split_names.plain_split(entry.name) == "train" for entry in entries)
    if (equals and column != config.label_column) or has_train:
        return False
    tables = [file for file in archives.walk(folder) if _is_table(file)]
    return not tables or not all(map(_is_more_than_a_text, tables))


def _of_tfds(path: str) -> Iterator[tuple[str, Record]]:
    from wideattn.data.readers import tfds  # slow to import

    builder = tfds.prepared(path.removeprefix(archives.TFDS))
    names = {key: f.names for key, f in builder.info.features.items() if getattr(f, "names", None)}
    splits = [split for split in builder.info.splits if split in SPLIT_NAMES]
    for split in splits:
        for number, row in enumerate(tfds.rows(builder, split), 1):
            # TFDS gives an unlabelled example the label -1.
            named = {key: names[key][row[key]] if row[key] >= 0 else None for key in names}
            record = Record(f"{path}, {split}", f"row {number}", row | named, number - 1)
            yield SPLIT_NAMES[split], record

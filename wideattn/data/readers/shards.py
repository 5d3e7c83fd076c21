"""A table in several files, as Hugging Face publishes and saves them."""

import re

from etils import epath

from wideattn.store import storage
from wideattn.system.errors import UserError

SHARD = re.compile(r"(?P<stem>.+)-(?P<index>\d{5})-of-(?P<total>\d{5})(-[0-9a-f]+)?\.[\w.]+")
NOTICES = ("license", "licence", "readme")
DESCRIPTIONS = ("state.json", "dataset_info.json", "dataset_infos.json", "dataset_dict.json")
_AGAIN = "Save or download the data again, into an empty folder."


def whole(files: list[epath.Path]) -> list[epath.Path]:
    """The shards in order. It refuses any that are not exactly those of one save."""
    numbered = [match for file in files if (match := SHARD.fullmatch(file.name))]
    if not numbered:
        _check_parts(sorted(files))
        return sorted(files)
    folder, indices = files[0].parent, [int(match["index"]) for match in numbered]
    saves = {(match["stem"], match["total"]) for match in numbered}
    if len(saves) > 1 or len(set(indices)) < len(files):
        listed = ", ".join(file.name for file in sorted(files)[:6])
        raise UserError(f"{folder} mixes the files of two saves: {listed}. {_AGAIN}")
    ((stem, total),) = saves
    first = 1 if int(total) in indices else 0  # some tools count from 1
    if missing := sorted(set(range(first, first + int(total))) - set(indices)):
        raise UserError(f"{folder} lacks the shard {stem}-{missing[0]:05}-of-{total}. {_AGAIN}")
    return sorted(files)


def _check_parts(files: list[epath.Path]) -> None:
    """Refuses gaps and mixed formats among tables that do not say how many they are."""
    if other := [file for file in files if file.suffix.lower() != files[0].suffix.lower()]:
        raise UserError(
            f"{files[0]} and {other[0]} may be one table in two formats. Keep one format there."
        )
    numbers = [int(file.stem) for file in files if file.stem.isdecimal()]
    gaps = [number - 1 for number in numbers if number > 1 and number - 1 not in numbers]
    if gaps and min(numbers) <= 1:  # and so they are not years, say
        raise UserError(f"{files[0].parent} lacks the shard number {gaps[0]}. {_AGAIN}")


def check_saved_splits(folder: epath.Path, found: list[str]) -> None:
    """Refuses a mix of two saves: `save_to_disk` leaves an earlier one's splits in place."""
    if not (file := folder / "dataset_dict.json").exists():
        return
    listed = storage.read_json(file).get("splits", found)
    if missing := [name for name in listed if not (folder / name).is_dir()]:
        raise UserError(f"{folder} lacks the split {missing[0]}, which it was saved with. {_AGAIN}")
    if others := [name for name in found if name not in listed]:
        raise UserError(f"{folder} mixes two saves: {others[0]} is of an earlier one. {_AGAIN}")

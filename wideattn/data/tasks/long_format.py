"""The labels of a table's rows, and the texts that it lists once for each of their labels."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd

from wideattn.config.data import DataConfig
from wideattn.data.tasks.labels import KEEP, canonical, spelling
from wideattn.data.tasks.table_rows import Row, rows_of
from wideattn.system.console import some, warn
from wideattn.system.errors import UserError

# From so many on, such texts are the table's layout. Slips in labelling leave far fewer.
_FEWEST_TEXTS, _LEAST_SHARE = 3, 0.05

Sets = dict[int, str]
"""By a hash of a text and its split, the combination of its labels."""


def _key(row: Row) -> int:
    return hash((row.split, *row.texts))


def joined(rows: Iterable[Row], sets: Sets) -> Iterator[Row]:
    """The rows, with one in place of all those of a text that has a set of labels."""
    done = set()
    for row in rows:
        if not sets or (key := _key(row)) not in sets:
            yield row
        elif key not in done:
            done.add(key)
            yield row._replace(label=sets[key])


class Survey:
    """What a pass over the labelled rows finds."""

    def __init__(self) -> None:
        self.counts = Counter[str]()
        """The rows of each label in train."""
        self.first: dict[str, str] = {}
        """Where each of those labels is first found."""
        self.class_names: Sequence[str] = ()
        self._texts, self._labels = array("q"), array("q")  # two numbers a row
        self._numbers: dict[str, int] = {}

    def add(self, row: Row) -> None:
        assert row.label
        self._texts.append(_key(row))
        self._labels.append(self._numbers.setdefault(row.label, len(self._numbers)))
        if row.split == "train":
            self.counts[row.label] += 1
            self.first.setdefault(row.label, row.record.place)
            self.class_names = self.class_names or row.class_names

    def sets(self, config: DataConfig) -> Sets:
        """The combinations of labels, if the table has a row for each and they are asked for."""
        several, is_the_layout = self._with_several_labels()
        if not several or config.labels_as_text:
            return {}
        if is_the_layout and (separator := config.label_separator):
            warn(f"{len(several):,} texts have a row for each label, and are read as one row each")
            return {key: canonical(separator.join(own), config) for key, own in several.items()}
        first = next(iter(several))
        rows = [row.record for row in rows_of(config) if _key(row) == first]
        found = (
            f"{len(several):,} text(s) have rows with different labels, as at "
            f"{some([one.place for one in rows], ' and ')} of {rows[0].file}"
        )
        if is_the_layout:
            raise UserError(
                f"{found}. wideattn gives a text one class, and does no multi-label training. To "
                f"keep each combination as a class, --set 'data.label_separator=,'. {KEEP}"
            )
        warn(f"{found}. Each of those rows counts as it is")
        return {}

    def _with_several_labels(self) -> tuple[dict[int, list[str]], bool]:
        """The labels of each text that has several, and whether that is the table's layout."""
        names = list(self._numbers)
        classes = pd.factorize(np.array(list(map(spelling, names)), object))[0]
        rows = pd.DataFrame({"text": np.asarray(self._texts), "label": np.asarray(self._labels)})
        spelt = pd.Series(classes[rows.label])
        by_text = spelt.groupby(rows.text, sort=False).agg(["nunique", "size"])
        mixed = by_text[by_text["nunique"] > 1]
        several: dict[int, list[str]] = {}
        for text, label in rows[rows.text.isin(mixed.index)].itertuples(index=False):
            several.setdefault(text, []).append(names[label])
        # A text that recurs with noisy labels also repeats some of them.
        listed = (mixed["nunique"] == mixed["size"]).sum()
        return several, listed >= max(_FEWEST_TEXTS, _LEAST_SHARE * len(by_text))

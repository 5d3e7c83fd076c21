"""Holding examples out of train by a fixed rule."""

import unicodedata

import numpy as np
import pandas as pd
from jaxtyping import Int, UInt64
from scipy import sparse

from wideattn.data.source import SPLITS

HELD_OUT = 0.1
_WITHOUT_SPACES = dict.fromkeys(code for code in range(128) if chr(code).isspace())
Keys = UInt64[np.ndarray, " examples"]


def normalised(text: str) -> str:
    """What the copies of a text share, whatever their spacing and letter case."""
    if text.isascii():  # the same, several times as fast
        return text.lower().translate(_WITHOUT_SPACES)
    return "".join(unicodedata.normalize("NFKC", text).casefold().split())


def linked(digests: Keys, *groupings: Keys) -> Keys:
    """One key for all examples that a chain of shared digests or shared groups joins."""
    keys, ends = np.unique(np.concatenate([digests, *groupings]), return_inverse=True)
    own, *shared = ends.reshape(1 + len(groupings), -1)
    pairs = np.tile(own, len(shared)), np.concatenate(shared)
    edges = sparse.coo_matrix((np.ones(len(pairs[0])), pairs), (len(keys), len(keys)))
    component = sparse.csgraph.connected_components(edges, directed=False)[1]
    return pd.Series(digests).groupby(component[own]).transform("min").to_numpy()


def hold_out(
    split: Int[np.ndarray, " examples"],
    labels: Int[np.ndarray, " examples"],
    groups: UInt64[np.ndarray, " examples"],
    seed: int,
) -> Int[np.ndarray, " examples"]:
    """Gives each empty split a tenth of every class of train. A group stays in one split."""
    missing = [index for index in range(1, len(SPLITS)) if not (split == index).any()]
    train = pd.DataFrame({"label": labels, "group": groups})[split == 0]
    table = train.groupby("group").label.agg(["min", "size"])
    table = table.iloc[np.random.default_rng(seed).permutation(len(table))]
    oversize = table["size"] > HELD_OUT * table.groupby("min")["size"].transform("sum")
    table = pd.concat([table[~oversize], table[oversize]])  # taken only if there is no other
    by_class = table.groupby("min")["size"]
    left = pd.Series(True, table.index)
    for index in missing:
        # Groups go in turn while the class is short of its share, but its last stays in train.
        size = table["size"].where(left, 0)
        taken = size.groupby(table["min"]).cumsum()
        short = taken - size < HELD_OUT * by_class.transform("sum")
        chosen = left & short & (taken < size.groupby(table["min"]).transform("sum"))
        split = np.where((split == 0) & np.isin(groups, table.index[chosen]), index, split)
        left &= ~chosen
    return split

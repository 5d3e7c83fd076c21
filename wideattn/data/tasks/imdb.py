"""IMDb reviews (Maas et al., ACL 2011), from the archive that tensorflow-datasets fetches."""

import hashlib
import itertools
from collections.abc import Iterator

from wideattn.config.data import DataConfig
from wideattn.data.readers import archives
from wideattn.data.source import Example, Signature, Source
from wideattn.data.task import Task
from wideattn.data.tokens.tokenisers import BYTE_VOCABULARY
from wideattn.system.errors import UserError

_LABELS = ["neg", "pos"]


def read(config: DataConfig) -> Source:
    return Source(_reviews(config), _LABELS, "IMDb reviews (Maas et al., 2011)")


def read_pairs(config: DataConfig) -> Source:
    origin = "pairs of parts of IMDb reviews, a stand-in that is not LRA's matching benchmark"
    return Source(_pairs(config), ["two reviews", "one review"], origin)


def _reviews(config: DataConfig) -> Iterator[Example]:
    """The reviews, shuffled by a hash of their names, and so alike from an archive and a folder."""
    if config.path:
        source = archives.locate(config.path)
    else:
        from wideattn.data.readers import tfds  # slow to import

        source = tfds.imdb_archive()
    reviews: dict[str, dict[bytes, Example]] = {"train": {}, "test": {}}
    for match, file in archives.members(source, r"(train|test)/(neg|pos)/([^./][^/]*)\.txt"):
        split, label, name = match.groups()
        place = hashlib.md5(f"{split}{label}/{name}".encode(), usedforsecurity=False).digest()
        reviews[split][place] = Example(split, (file.read().decode(),), _LABELS.index(label))
    for split, found in reviews.items():
        if lacking := set(_LABELS) - {_LABELS[review.label] for review in found.values()}:
            raise UserError(
                f"{source} has no {split}/{min(lacking)}/*.txt. "
                "Set data.path to aclImdb_v1.tar.gz, or to the aclImdb folder."
            )
        yield from (found[place] for place in sorted(found))


def _pairs(config: DataConfig) -> Iterator[Example]:
    """Two reviews give two pairs: each with its own second half, or each with the other's."""
    for split, reviews in itertools.groupby(_reviews(config), lambda review: review.split):
        texts = (review.inputs[0] for review in reviews)
        for number, couple in enumerate(zip(texts, texts, strict=False)):
            size = min(map(len, couple)) // 2  # for all four parts, or lengths would tell
            starts, ends = [t[:size] for t in couple], [t[len(t) // 2 :][:size] for t in couple]
            same = number % 2
            for pair in zip(starts, ends if same else ends[::-1], strict=True):
                yield Example(split, pair, same, group=f"{split} {number}")


BYTES = Task(read, Signature(BYTE_VOCABULARY, 2), "downloaded", ("path", "lowercase"), text="byte")
WORDS = Task(read, Signature(0, 2), "downloaded", ("path", "lowercase", "vocabulary"), text="word")
PAIRS = Task(
    read_pairs,
    Signature(BYTE_VOCABULARY, 2, inputs=2),
    "downloaded",
    ("path", "tokens", "lowercase", "vocabulary"),
    text="chosen",
)

"""IMDb reviews (Maas et al., ACL 2011), prepared by tensorflow-datasets without TensorFlow."""

from collections.abc import Iterator

from wideattn.config.schema import DataConfig
from wideattn.data.source import Example, Source, byte_tokens

LABELS = ["neg", "pos"]


def read(config: DataConfig) -> Source:
    examples = (
        Example(split, (byte_tokens(text),), label) for split, text, label in reviews(config)
    )
    return Source(examples, LABELS, "IMDb reviews (Maas et al., 2011), as bytes")


def reviews(config: DataConfig) -> Iterator[tuple[str, bytes, int]]:
    """Split, text and label, in an order that is the same for an archive and a folder."""
    from wideattn.data import tfds_builders  # slow to import, and not needed once cached

    for split, row in tfds_builders.rows(tfds_builders.imdb(config.path)):
        yield split, row["text"], int(row["label"])

"""Small datasets in their releases' layouts."""

import tarfile

import numpy as np


def archived(folder):
    archive = folder.with_name(f"{folder.name}.tar.gz")
    with tarfile.open(archive, "w:gz") as tar:
        tar.add(folder, folder.name)
    return archive


def imdb_folder(parent, each=20):
    rng, folder = np.random.default_rng(0), parent / "aclImdb"
    for split in ("train", "test"):
        for label, word in (("pos", "fine"), ("neg", "dull")):
            (folder / split / label).mkdir(parents=True)
            for index in range(each):
                text = f"{word} café\x85 {rng.integers(10**9)} " * (1 + index % 4)
                (folder / split / label / f"{index}_7.txt").write_text(text, "utf-8")
    (folder / "train" / "unsup").mkdir()
    for other in ("train/unsup/0_0.txt", "train/urls_pos.txt", "train/pos/._0_7.txt", "imdb.vocab"):
        (folder / other).write_text("not a labelled review")
    return folder

"""Small datasets in their releases' layouts."""

import tarfile

import numpy as np
import pandas as pd
from PIL import Image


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


def lra_release(parent):
    """Small ListOps, AAN and Pathfinder files. Returns the outer folder."""
    rng, inner = np.random.default_rng(0), parent / "lra_release" / "lra_release"
    for name in ("listops-1000", "tsv_data"):
        (inner / name).mkdir(parents=True)
    for split in ("train", "val", "test"):
        digits = rng.integers(0, 10, (20, 2))
        rows = [f"( ( ( [MAX {a} ) {b} ) ] )\t{max(a, b)}" for a, b in digits]
        text = "\n".join(["Source\tTarget", *rows, ""])
        (inner / f"listops-1000/basic_{split}.tsv").write_text(text, newline="\r\n")
        rows = [f"{n % 2}.0\tA{n}\tB{n}\tb'\"{split} {n}'\tb'paper {n % 2}'\n" for n in range(20)]
        name = f"new_aan_pairs.{split.replace('val', 'eval')}.tsv"
        (inner / "tsv_data" / name).write_text("".join(rows))

    level = inner / "pathfinder32/curv_contour_length_14"
    for name in ("imgs/0", "metadata"):
        (level / name).mkdir(parents=True)
    for n in range(41):
        pixels = np.zeros((32, 32), np.uint8)
        pixels[0, :2] = 255 * (n % 2), n
        Image.fromarray(pixels).save(level / f"imgs/0/sample_{n}.png")
    (level / "imgs/0/sample_40.png").write_bytes(b"")
    lines = [f"imgs/0 sample_{n}.png {n} {n % 2} 1.0 6 2\n" for n in range(41)]
    (level / "metadata/0.npy").write_text("".join(lines))
    return inner.parent


def cifar_folder(parent):
    """Image n is pure red in its first pixel, n in its second, and otherwise black."""
    folder = parent / "cifar-10-batches-bin"
    folder.mkdir()
    for name in ("data_batch_1.bin", "test_batch.bin"):
        planes = np.zeros((40, 3, 1024), np.uint8)
        planes[:, 0, 0], planes[:, :, 1] = 255, np.arange(40)[:, None]
        labels = np.arange(40, dtype=np.uint8)[:, None] % 10
        (folder / name).write_bytes(np.hstack([labels, planes.reshape(40, -1)]).tobytes())
    return folder


def table(rows=60):
    """A third is spam. The texts need quoting, and one spans lines."""
    spam = np.arange(rows) % 3 == 0
    texts = [f'{"buy" if s else "hello"}, "café"; {n}\nend' for n, s in enumerate(spam)]
    return pd.DataFrame({"text": texts, "label": np.where(spam, "spam", "NA")})

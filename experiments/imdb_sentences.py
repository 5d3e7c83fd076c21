"""Sentences of IMDb's training reviews, as `data.extra_texts` for a teacher of SST-2.

python experiments/imdb_sentences.py aclImdb_v1.tar.gz sentences.txt
"""

import random
import re
import sys
import tarfile
from pathlib import Path

COUNT, FEWEST_WORDS, MOST_WORDS = 50_000, 4, 40

sentences: set[str] = set()
with tarfile.open(sys.argv[1], "r|gz") as archive:
    for member in archive:
        if re.fullmatch(r"aclImdb/train/(pos|neg)/.*\.txt", member.name):
            review = archive.extractfile(member).read().decode().replace("<br />", " ")
            for words in map(str.split, re.split(r"(?<=[.!?])\s+", review)):
                if FEWEST_WORDS <= len(words) <= MOST_WORDS:
                    sentences.add(" ".join(words))
chosen = random.Random(0).sample(sorted(sentences), COUNT)
Path(sys.argv[2]).write_text("\n".join(chosen) + "\n", encoding="utf-8")

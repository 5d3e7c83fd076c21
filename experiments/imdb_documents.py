"""IMDb's 50,000 labelled reviews as one file of documents, for a language model.

python experiments/imdb_documents.py aclImdb_v1.tar.gz reviews.jsonl
"""

import json
import re
import sys
import tarfile
from pathlib import Path

with tarfile.open(sys.argv[1], "r|gz") as archive, Path(sys.argv[2]).open("w") as out:
    for member in archive:
        if re.fullmatch(r"aclImdb/(train|test)/(pos|neg)/.*\.txt", member.name):
            review = archive.extractfile(member).read().decode().replace("<br />", "\n")
            print(json.dumps({"text": review}), file=out)

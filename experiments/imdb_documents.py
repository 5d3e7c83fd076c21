"""IMDb's 50,000 labelled reviews as one file of documents, for a language model.

python experiments/imdb_documents.py aclImdb_v1.tar.gz reviews.jsonl
"""

import json
import re
import sys
import tarfile

with tarfile.open(sys.argv[1], "r|gz") as archive, open(sys.argv[2], "w", encoding="utf-8") as out:
    for member in archive:
        if re.fullmatch(r"aclImdb/(train|test)/(pos|neg)/.*\.txt", member.name):
            review = archive.extractfile(member).read().decode().replace("<br />", "\n")
            print(json.dumps({"text": review}), file=out)

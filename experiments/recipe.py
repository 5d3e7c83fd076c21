"""How soon `corpus-small` at four layers reaches the validation loss of an earlier checkout's.

git worktree add ../release e0bb65f
python experiments/recipe.py OUT.csv reviews.jsonl ../release

The rate must fall before a run ends, so today's recipe trains on larger and larger shares of the
earlier one's tokens until it is as good. A time covers compiling, training and scoring.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pandas as pd

from wideattn.profiling import hardware

HERE = Path(__file__).resolve().parents[1]
SHARES, RATE = (0.85, 1), 0.01


def trained(checkout: Path, documents: Path, *settings: str) -> dict:
    with tempfile.TemporaryDirectory() as out:
        line = [sys.executable, "-m", "wideattn", "compare", "corpus-small", "--out", out]
        usual = f"data.path={documents}", "depths=[4]", "seeds=[0]", "profile.enabled=false"
        line += [part for one in (*usual, *settings) for part in ("--set", one)]
        cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        done = subprocess.run(
            line, cwd=checkout, env=cold, capture_output=True, text=True, check=True
        )
        result = json.loads(next(Path(out).glob("runs/*/result.json")).read_text())
        tokens = int(pd.read_csv(Path(out, "results.csv")).tokens[0])
    seconds = int(re.search(r"validation .* \((\d+) s\)", done.stderr)[1])
    found = {name: result[name] for name in ("parameters", "validation_bits_per_byte")}
    return found | {"tokens": tokens, "seconds": seconds, "processor": hardware.processor()}


def main(out: str, documents: str, release: str) -> None:
    path = Path(documents).resolve()
    rows = [{"recipe": "earlier"} | (earlier := trained(Path(release), path))]
    for share in SHARES:
        budget = f"train.tokens={round(share * earlier['tokens'])}"
        rows.append(
            {"recipe": "today's"} | trained(HERE, path, budget, f"train.learning_rate={RATE}")
        )
        if rows[-1]["validation_bits_per_byte"] <= earlier["validation_bits_per_byte"]:
            break
    table = pd.DataFrame(rows)
    has_reached = table.validation_bits_per_byte <= earlier["validation_bits_per_byte"]
    table["times_as_soon"] = (earlier["seconds"] / table.seconds).where(has_reached)
    table.to_csv(out, index=False)
    print(table.to_string())


if __name__ == "__main__":
    main(*sys.argv[1:])

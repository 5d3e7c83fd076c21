"""How long a user waits, in this checkout and in another, with cold caches.

git worktree add ../release d9cbedb
python experiments/waiting.py OUT.csv ../release banking77/
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pandas as pd

from wideattn.profiling import hardware

HERE = Path(__file__).resolve().parents[1]


def python(checkout: Path, folder: Path, *arguments: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"PYTHONPATH": str(checkout), "WIDEATTN_CACHE": cache}
        command = [sys.executable, *arguments]
        subprocess.check_output(command, cwd=folder, env=environment)


def measure(checkout: Path, texts: Path) -> dict[str, float]:
    settings = (f"data.path={texts}", "data.label_column=category", "seeds=[0,1]", "train.epochs=2")
    options = [word for setting in settings for word in ("--set", setting)]
    found = {}
    with tempfile.TemporaryDirectory() as name:
        folder, began = Path(name), time.time()
        python(checkout, folder, "-m", "wideattn", "compare", "text", "--out", "text", *options)
        found["compare text, s"] = time.time() - began
        last = max(file.stat().st_mtime for file in folder.glob("text/runs/*/result.json"))
        found["until its last run ends, s"] = last - began
        results = pd.read_csv(folder / "text/results.csv")
        found["its mean accuracy, %"] = 100 * results.test_accuracy.mean()
    return found


def demo() -> float:
    with tempfile.TemporaryDirectory() as name:
        began = time.time()
        python(HERE, Path(name), "-m", "wideattn", "compare", "hops-tiny")
        return time.time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out")
    parser.add_argument("other", type=Path, help="a checkout of the version to compare with")
    parser.add_argument("banking77", type=Path, help="a folder with its train.csv and test.csv")
    options = parser.parse_args()
    checkouts = {"other": options.other.resolve(), "this": HERE}
    table = pd.DataFrame(
        {name: measure(path, options.banking77.resolve()) for name, path in checkouts.items()}
    )
    table.loc["the demo, s", "this"] = demo()
    table["ratio"] = table.other / table.this
    machine = {"device": hardware.here(), "software": hardware.software()}
    table.round(3).assign(**machine).to_csv(options.out, index_label="measure")
    print(table.round(2).to_string(), *machine.values(), sep="\n")


if __name__ == "__main__":
    main()

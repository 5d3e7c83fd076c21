"""Does preparation stream? Time and peak memory for made-up matching files of 0.2 and 2 GB."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

TEXT = b"b'" + b"the cat sat on the mat " * 1300 + b"'"  # 30 kB, as in AAN
PREPARE = """
import resource, sys, time, wideattn
from wideattn.data import preparation
study = wideattn.load_study("matching", {"data.path": sys.argv[1]})
began = time.perf_counter()
preparation.prepared(study.data)
peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3  # Linux counts in kB
print(f"{time.perf_counter() - began:.1f} s, peak memory {peak:.0f} MB")
"""


def main() -> None:
    for rows in (3_400, 34_000):
        with tempfile.TemporaryDirectory() as folder:
            data = Path(folder) / "data"
            data.mkdir()
            for split, count in (("train", rows), ("eval", 10), ("test", 10)):
                with (data / f"new_aan_pairs.{split}.tsv").open("wb") as file:
                    for n in range(count):
                        file.write(b"%d.0\tA\tB\t%d%s\t%s\n" % (n % 2, n, TEXT, TEXT))
            size = (data / "new_aan_pairs.train.tsv").stat().st_size
            print(f"{rows:,} rows, {size / 1e9:.2f} GB: ", end="", flush=True)
            environment = os.environ | {"WIDEATTN_CACHE": f"{folder}/cache"}
            subprocess.run([sys.executable, "-c", PREPARE, data], env=environment, check=True)


if __name__ == "__main__":
    main()

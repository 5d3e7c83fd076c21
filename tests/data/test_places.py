"""`example` leads back to the source, whatever was left out of it."""

import pandas as pd
import pytest

import wideattn
from tests.data.files import table
from tests.studies import ONE_RUN, tiny
from wideattn.config.data import DataConfig
from wideattn.data import dataset


def with_bad_rows(rows=120):
    source = table(rows).replace("NA", "ham")
    source.loc[::7, "text"] = ""
    source.loc[::11, "label"] = ""
    return source


@pytest.mark.slow
def test_predictions_join_the_source_after_bad_rows_are_skipped(tmp_path):
    source = with_bad_rows()
    source.to_csv(tmp_path / "data.csv", index=False)
    data = {"task": "text", "path": str(tmp_path / "data.csv"), "bad_rows": "skip"}
    wideattn.compare(tiny(ONE_RUN | {"data": data}), tmp_path / "out")
    predictions = pd.read_csv(tmp_path / "out/runs/1x2-seed0/predictions.csv")
    joined = source.loc[predictions.example]
    assert list(joined.label) == [["ham", "spam"][label] for label in predictions.label]
    assert joined.text.all()


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
def test_each_file_of_a_folder_is_numbered_as_pandas_numbers_it(tmp_path, suffix):
    sources = {"train": with_bad_rows(), "test": with_bad_rows(30)}
    for split, source in sources.items():
        file = tmp_path / f"{split}.{suffix}"
        if suffix == "csv":  # its first row is a comma alone; a blank line is no row
            file.write_text(source.to_csv(index=False).replace(",spam\n", ",spam\n\n"))
            assert len(pd.read_csv(file)) == len(source)
        elif suffix == "jsonl":
            source.to_json(file, orient="records", lines=True)
        else:
            source.to_parquet(file)
    data = dataset.load(DataConfig(task="text", path=str(tmp_path), length=16, bad_rows="skip"))
    for name, split in data.splits.items():
        source = sources["test" if name == "test" else "train"]
        assert list(source.text[split.examples]) == [text for (text,) in data.texts(split)]

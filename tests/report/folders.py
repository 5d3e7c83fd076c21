"""Study folders with made-up runs, whose right report is known."""

import numpy as np
import pandas as pd
from etils import epath

from wideattn.config.sweep import expand, own_weights
from wideattn.data.preparation import ROW
from wideattn.data.source import READER
from wideattn.store import storage
from wideattn.store.provenance import code_of
from wideattn.store.study_folder import StudyFolder

EXAMPLES = 2000


def made_up(path, study, accuracies, baseline=0.6):
    """`accuracies(run)` gives validation and test accuracy. A run gets the first examples right."""
    folder, rows = StudyFolder(epath.Path(path)), np.zeros(EXAMPLES, ROW)
    rows["label"], rows["length"] = np.arange(EXAMPLES) % 2, np.arange(EXAMPLES) % 16 + 1

    def guesses(accuracy):
        return rows["label"] ^ (np.arange(EXAMPLES) >= round(accuracy * EXAMPLES))

    card = {"fingerprint": "f", "origin": "made up", "examples": {"test": EXAMPLES}}
    card |= {"labels": ["<script>", "b"], "cut": {"test": 0, "train": 0}, "also_in_train": {}}
    card |= {"scored": "s", "reader": READER, "notes": []}
    card["by_class"] = {"test": [EXAMPLES // 2] * 2, "train": [1, 1]}
    folder.claim(study)
    baselines = {"label": rows["label"], "commonest label": 0, "other": guesses(baseline)}
    storage.write_csv(folder.baseline_files("f", study.compare.metric)[0], pd.DataFrame(baselines))
    for run in expand(study):
        place, (validation, test) = folder.run(run), accuracies(run)
        place.begin(run.study, card, [code_of(run)], "float32")
        table = {"example": np.arange(EXAMPLES), "label": rows["label"]}
        table |= {"prediction": guesses(test), "probability": 0.7311}
        place.write_predictions(pd.DataFrame(table | {"length": rows["length"], "depth": 0}))
        scores = {"validation_accuracy": validation, "test_accuracy": test}
        scores["validation_balanced_accuracy"] = validation
        facts = {"parameters": 9, "forward_flops": 9, "dtype": "float32", "device": "cpu"}
        facts |= {"steps": 1, "step_flops": 27, "depth": run.shape.layers}
        facts |= {"metric": study.compare.metric, "temperature": None}
        facts["block_weights"] = own_weights(run.study)
        likeness = {"correlation": [0.1, 0.2], "rank": [3.0, 2.0]}
        facts["likeness"] = {"initial": likeness, "trained": likeness}
        place.finish({"status": "done", "devices": 1} | scores | facts)
    return folder

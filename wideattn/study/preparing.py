"""`wideattn prepare`: a study's data is read, tokenised and cached, and nothing trains."""

import pandas as pd
from etils import epath

from wideattn.classify.transfer import transfer_set
from wideattn.config.schema import Study
from wideattn.config.sweep import models_of
from wideattn.data import dataset
from wideattn.data.tasks import task_of
from wideattn.report.render.document import Block, Paragraph, Table
from wideattn.results.coverage import sizes
from wideattn.system.console import warn_unless_given
from wideattn.system.errors import UserError


def prepare(study: Study, out: epath.Path | None = None) -> list[Block]:
    """What was prepared. A corpus can go into `out`, which a study then takes as `data.path`."""
    if out and not task_of(study.data.task).is_corpus:
        raise UserError("--out is for the task corpus. To move the cache, set WIDEATTN_CACHE.")
    blocks, models = list[Block](), models_of(study)
    for config in dict.fromkeys(run.study.data for run in models):
        data = dataset.load_corpus(config, out) if out else dataset.load(config)
        for warning in data.warnings:
            warn_unless_given(warning)
        table = pd.DataFrame(sizes(data.card())).map("{:,}".format).reset_index(names="split")
        blocks.append(Table("data", table, f"Prepared in {data.folder}: {data.origin}."))
    students = [run for run in models if run.study.train.teacher and not run.study.train.heals]
    for config, augment in dict.fromkeys(
        (run.study.data, run.study.train.augment) for run in students
    ):
        texts = transfer_set(dataset.load(config), augment)
        for warning in texts.warnings:
            warn_unless_given(warning)
        blocks.append(Paragraph(f"The teacher will label {len(texts):,} texts."))
    if out:
        blocks.append(Paragraph(f"Train on it with --set data.path={out}"))
    return blocks

"""Objectives: a file each, behind the interface of `Objective`."""

from wideattn.config.schema import Study
from wideattn.data.tasks import task_of
from wideattn.training.objectives.base import Objective
from wideattn.training.objectives.chain import Chain
from wideattn.training.objectives.classification import Classification
from wideattn.training.objectives.denoising import DenoisingClassification, DenoisingEveryPosition
from wideattn.training.objectives.positions import EveryPosition


def objective_of(study: Study) -> Objective:
    if study.data.chain:
        return Chain(study.data)
    per_position = task_of(study.data.task).per_position
    if study.train.denoise:
        return DenoisingEveryPosition() if per_position else DenoisingClassification()
    return EveryPosition() if per_position else Classification()

"""Objectives: a file each, behind the interface of `Objective`."""

from wideattn.config.schema import Study
from wideattn.data.task import Target
from wideattn.data.tasks import target_of, task_of
from wideattn.objectives.base import Objective
from wideattn.objectives.chain import Chain
from wideattn.objectives.classification import Classification
from wideattn.objectives.denoising import DenoisingClassification, DenoisingEveryPosition
from wideattn.objectives.distillation import Distillation
from wideattn.objectives.next_token import NextToken
from wideattn.objectives.positions import EveryPosition

OBJECTIVES: dict[tuple[Target, bool], type[Objective]] = {
    (Target.LABEL, False): Classification,
    (Target.LABEL, True): DenoisingClassification,
    (Target.POSITIONS, False): EveryPosition,
    (Target.POSITIONS, True): DenoisingEveryPosition,
    (Target.NEXT_TOKEN, False): EveryPosition,
    (Target.NEXT_TOKEN, True): DenoisingEveryPosition,
    (Target.CHAIN, False): Chain,
}
"""The objective for each kind of target, without and with denoising."""


def objective_of(study: Study) -> Objective:
    if task_of(study.data.task).is_corpus:
        return NextToken(study.data)
    if study.train.teacher:
        return Distillation(study.data)
    return OBJECTIVES[target_of(study.data), study.train.denoise > 0](study.data)

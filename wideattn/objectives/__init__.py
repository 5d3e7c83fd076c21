"""Objectives: a file each, behind the interface of `Objective`."""

import pkgutil

from wideattn.config.schema import Study
from wideattn.data.task import Target
from wideattn.data.tasks import target_of, task_of
from wideattn.objectives.base import Objective

OBJECTIVES = {
    (Target.LABEL, "plain"): "classify.calibration:Calibrated",
    (Target.LABEL, "denoise"): "classify.calibration:DenoisingCalibrated",
    (Target.LABEL, "teacher"): "classify.distillation:Distillation",
    (Target.POSITIONS, "plain"): "objectives.positions:EveryPosition",
    (Target.POSITIONS, "denoise"): "objectives.denoising:DenoisingEveryPosition",
    (Target.NEXT_TOKEN, "plain"): "objectives.positions:EveryPosition",
    (Target.NEXT_TOKEN, "denoise"): "objectives.denoising:DenoisingEveryPosition",
    (Target.NEXT_TOKEN, "corpus"): "objectives.next_token:NextToken",
    (Target.NEXT_TOKEN, "teacher"): "objectives.healing:Healing",
    (Target.CHAIN, "plain"): "objectives.chain:Chain",
}
"""The file and class for each kind of target, and each setting of [train] that changes the loss."""


def objective_of(study: Study) -> Objective:
    usual = "corpus" if task_of(study.data.task).is_corpus else "plain"
    variant = next((name for _, name in OBJECTIVES if getattr(study.train, name, None)), usual)
    name = OBJECTIVES[target_of(study.data), variant]
    return pkgutil.resolve_name(f"wideattn.{name}")(study.data)

"""Objectives: a file each, behind the interface of `Objective`."""

from wideattn.data.task import Task
from wideattn.training.objectives.base import Objective
from wideattn.training.objectives.classification import Classification
from wideattn.training.objectives.positions import EveryPosition


def objective_of(task: Task) -> Objective:
    return EveryPosition() if task.per_position else Classification()

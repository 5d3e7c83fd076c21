"""Attention types: a file each, behind the interface of `base.Attention`."""

from wideattn.model.attention.base import Attention
from wideattn.model.attention.softmax import Softmax

TYPES: dict[str, type[Attention]] = {"softmax": Softmax}

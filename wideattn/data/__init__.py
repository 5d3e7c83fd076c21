"""Sources become token arrays in the cache, and those become batches. A file a task."""

from wideattn.data.source import UNSCORED, Example, Signature, Source
from wideattn.data.task import Task

__all__ = ["UNSCORED", "Example", "Signature", "Source", "Task"]

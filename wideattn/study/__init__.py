"""Running a study, and judging its results."""

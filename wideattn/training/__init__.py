"""Training one run: its compiled programs, loop, evaluation, checkpoints and folder."""

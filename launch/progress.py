"""How far a job's runs have come, from which slurm_job.sh decides whether to try again.

Usage: progress.py STUDY OUT SHARD SHARDS

It prints a number that grows with every checkpoint and result, and the number of unfinished runs.
The nodes run it as a script, so it imports nothing from the launcher.
"""

import sys

from wideattn.config import rates
from wideattn.config.loading import read_study
from wideattn.config.order import shard_of
from wideattn.config.sweep import expand
from wideattn.store.study_folder import StudyFolder


def main(study_file: str, out: str, shard: str, shards: str) -> None:
    study = read_study(study_file)
    folder = StudyFolder.of(study, out)
    # Only this job's share, since the rest of an array advances whatever happens here.
    own = shard_of(expand(study), int(shard), int(shards))
    searches = (search for chain in rates.chains(own) for search in chain)
    trials = [trial for search in searches for trial in folder.trials_of(search)]
    runs = list(map(folder.run, own))
    finished = sum(run.result() is not None for run in runs)
    # A trial that has ended loses its checkpoint, so it counts with all of its steps.
    of_trials = sum(
        one.study().train.steps + 1 if one.result() else one.saved_step() for one in trials
    )
    print(finished + of_trials + sum(run.saved_step() for run in runs), len(runs) - finished)


if __name__ == "__main__":
    main(*sys.argv[1:])

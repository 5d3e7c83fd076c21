#!/usr/bin/env bash
# The batch script of every Slurm job.
# Usage: slurm_job.sh REQUEUES SHARDS COMMAND...    (SHARDS is 0 outside an array)
set -u

requeues=$1 shards=$2
shift 2

job=$SLURM_JOB_ID
if ((shards > 0)); then
  set -- "$@" --shard "$SLURM_ARRAY_TASK_ID/$shards"
  # One element's own id is also the whole array's.
  job=${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID
fi
if ((${SLURM_NTASKS:-1} > 1)); then
  set -- "$@" --hosts auto
fi
# Some versions of srun do not inherit this from sbatch.
if [[ -n ${SLURM_CPUS_PER_TASK:-} ]]; then
  export SRUN_CPUS_PER_TASK=$SLURM_CPUS_PER_TASK
fi

# After one task ends, the rest get time to save or report, but cannot hang on to the nodes.
srun --kill-on-bad-exit=0 --wait=600 "$@"
status=$?

# The warning before the time limit reaches only the tasks, which save and exit with 143.
# 75 means that a task failed or lost another. scancel ends this script too, so a cancelled job
# never gets here.
if ((status == 143 || status == 75)); then
  if ((${SLURM_RESTART_COUNT:-0} < requeues)); then
    scontrol requeue "$job"
  else
    echo "Unfinished after $requeues requeues. Submit the same command to go on." >&2
  fi
fi
exit "$status"

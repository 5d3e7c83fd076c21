#!/usr/bin/env bash
# The batch script of every Slurm job.
# Usage: slurm_job.sh REQUEUES SHARDS PYTHON PROGRESS_SCRIPT STUDY OUT COMMAND...
# SHARDS is 0 outside an array.
set -u

requeues=$1 shards=$2
progress=("$3" -P "$4" "$5" "$6")
shift 6

job=$SLURM_JOB_ID
share=(0 1)
if ((shards > 0)); then
  set -- "$@" --shard "$SLURM_ARRAY_TASK_ID/$shards"
  share=("$SLURM_ARRAY_TASK_ID" "$shards")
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

read -r before _ < <("${progress[@]}" "${share[@]}")

# After one task ends, the rest get time to save or report, but cannot hang on to the nodes.
srun --kill-on-bad-exit=0 --wait=600 "$@"
status=$?

# srun gives the highest status of its tasks. scancel ends this script too, so a cancelled job
# never gets here.
case $status in
  0 | 2) exit "$status" ;; # done, or bad input
  143) ;;                  # the tasks were warned of the time limit, and saved
  *)
    read -r after unfinished < <("${progress[@]}" "${share[@]}")
    # 1 is a finished study with a failed run, but also srun's status when memory ran out.
    if ((status == 1 && ${unfinished:-0} == 0)); then
      exit "$status"
    fi
    if ((${after:-0} <= ${before:-0})); then
      echo "Not requeued: status $status came before any new checkpoint or result." >&2
      exit "$status"
    fi
    ;;
esac

if ((${SLURM_RESTART_COUNT:-0} < requeues)); then
  scontrol requeue "$job"
else
  echo "Unfinished after $requeues requeues. Submit the same command to go on." >&2
fi
exit "$status"

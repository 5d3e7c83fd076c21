#!/usr/bin/env bash
# Every host's startup script. Deletes the slice at the deadline, or once this host's worker has
# gone too long without a heartbeat, with no help from the machine that asked for the slice.
# Usage: guard.sh DEADLINE IDLE_SECONDS POLL_SECONDS DELETE_COMMAND...
set -u
PATH=$PATH:/snap/bin

deadline=$1 idle=$2 poll=$3
shift 3

guard() {
  local now beat last_beat
  last_beat=$(date +%s)
  while now=$(date +%s) && ((now < deadline && now - last_beat < idle)); do
    sleep "$poll"
    beat=$(cat "${TMPDIR:-/tmp}/wideattn-heartbeat" 2>/dev/null)
    if [[ $beat =~ ^[0-9]+$ ]] && ((beat > last_beat)); then
      last_beat=$beat
    fi
  done
  until "$@"; do
    sleep "$poll"
  done
}

# In the background, so that the host can finish starting.
guard "$@" </dev/null >>"${TMPDIR:-/tmp}/wideattn-guard.log" 2>&1 &

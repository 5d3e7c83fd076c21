"""`python -m wideattn`, reduced to what a launcher sees: arguments, signals and exit statuses.

It works for as long as $CLOUD/hold or $CLOUD/hold-WORKER exists.
$CLOUD/exit-WORKER lists a worker's next statuses.
If $CLOUD/hang-WORKER exists, it removes that and hangs, deaf to SIGTERM.
"""

import json
import os
import signal
import sys
import time
from pathlib import Path

root, arguments = Path(os.environ["CLOUD"]), sys.argv[1:]
worker = Path(os.environ.get("STAND_IN_HOST") or os.environ.get("CUDA_VISIBLE_DEVICES", "0")).name
out = Path(arguments[2].removeprefix("--out=").replace("gs://", f"{root}/bucket/"))
checkpoint = out / "runs" / "one" / "checkpoints" / worker


def note(event):
    names = [name for name in os.environ if name.startswith(("TPU_PROCESS", "CUDA_VISIBLE"))]
    record = {
        "event": event,
        "worker": worker,
        "arguments": arguments,
        "study": Path(arguments[1]).read_text(),
        "environment": {name: os.environ[name] for name in names},
    }
    with (root / "events").open("a") as events:
        events.write(json.dumps(record) + "\n")


def save_and_exit(*_):
    note("saved")
    sys.exit(143)


signal.signal(signal.SIGTERM, save_and_exit)
print("resuming" if checkpoint.exists() else "starting afresh", flush=True)
checkpoint.parent.mkdir(parents=True, exist_ok=True)
checkpoint.touch()
note("began")
if (hang := root / f"hang-{worker}").exists():
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    hang.unlink()
    signal.pause()
if worker == os.environ.get("PROCESS_0"):
    print("what only process 0 prints", flush=True)
while (root / "hold").exists() or (root / f"hold-{worker}").exists():
    if "WIDEATTN_HEARTBEAT" in os.environ and worker != os.environ.get("WAITING_WORKER"):
        Path(os.environ["WIDEATTN_HEARTBEAT"]).touch()
    time.sleep(0.05)

script = root / f"exit-{worker}"
status, *later = (script.read_text().split() if script.exists() else []) or ["0"]
script.write_text(" ".join(later))
if "--shard" not in arguments:
    (out / "report.md").write_text("the report")
note("ended")
sys.exit(int(status))

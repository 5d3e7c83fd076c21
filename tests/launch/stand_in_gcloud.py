"""A gcloud whose cloud is the folder $CLOUD. Remote commands really run, in a folder a host.

    slices/NAME.json   a queued resource        hosts/NAME/I/   a host's home and /tmp
    bucket/            gs://                    faults/WORD     fails that many WORD commands

While $CLOUD/old-hosts exists, the hosts have queued resources only in alpha.
It refuses any flag that is not in FLAGS, which a test checks against the real client.
"""

import contextlib
import fcntl
import glob
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

WHERE = {"zone", "project", "quiet"}
FLAGS = {
    "compute tpus queued-resources create": WHERE
    | {"node-id", "accelerator-type", "runtime-version", "metadata-from-file", "spot", "reserved"},
    "compute tpus queued-resources list": WHERE | {"format"},
    "compute tpus queued-resources delete": WHERE | {"force"},
    "compute tpus tpu-vm ssh": WHERE | {"worker", "command"},
    "compute tpus tpu-vm scp": WHERE | {"worker"},
    "storage cp": set(),
    "storage cat": set(),
    "storage rsync": {"recursive", "exclude"},
}
HOSTS = {"v5litepod-8": 1, "v4-16": 2}


def replace(file, content):
    file.parent.mkdir(parents=True, exist_ok=True)
    partial = file.with_name(f".{os.getpid()}")
    partial.write_bytes(content)
    partial.replace(file)


class Cloud:
    def __init__(self, root):
        self.root = root

    @contextlib.contextmanager
    def _alone(self):
        with (self.root / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def slices(self):
        return {f.stem: json.loads(f.read_text()) for f in self.root.glob("slices/*.json")}

    def put(self, name, state, **fields):
        record = self.slices().get(name, {"name": f"projects/p/queuedResources/{name}"})
        record |= fields | {"state": {"state": state, "stateInitiator": "SERVICE"}}
        replace(self.root / "slices" / f"{name}.json", json.dumps(record).encode())

    def preempt(self, name):
        with self._alone():
            self.power_off(name)
            self.put(name, "SUSPENDED")

    def power_off(self, name=""):
        """Kills what was started on these hosts, known by its environment, and wipes the disks."""
        import psutil

        hosts, me = self.root / "hosts" / name, os.getpid()
        for _ in range(2):  # again, for what was forked meanwhile
            for process in psutil.process_iter():
                with contextlib.suppress(psutil.Error):
                    host = process.environ().get("STAND_IN_HOST", "")
                    if host.startswith(f"{hosts}/") and process.pid != me:
                        process.kill()
        shutil.rmtree(hosts, ignore_errors=True)

    def fault(self, word):
        file = self.root / "faults" / word
        with self._alone():
            left = int(file.read_text()) if file.exists() else 0
            if left:
                file.write_text(str(left - 1))
        return left > 0

    def _shell(self, home, script):
        environment = os.environ | dict.fromkeys(("HOME", "TMPDIR", "STAND_IN_HOST"), str(home))
        # Like ssh, it returns only once nothing holds the command's output open.
        done = subprocess.run(
            ["bash", "-c", script], cwd=home, env=environment, stdout=-1, stderr=-1
        )
        sys.stdout.buffer.write(done.stdout)
        sys.stderr.buffer.write(done.stderr)
        return done.returncode

    def _homes(self, name, flags):
        if self.slices().get(name, {}).get("state", {}).get("state") != "ACTIVE":
            sys.exit(f"NOT_FOUND: {name}")
        worker = flags.get("worker", "0")
        return sorted((self.root / "hosts" / name).glob("*" if worker == "all" else worker))

    def _object(self, url):
        return self.root / "bucket" / url.removeprefix("gs://")

    # The commands. Each returns its exit status.

    def create(self, flags, name):
        if name in self.slices():
            sys.exit("ALREADY_EXISTS")
        script = Path(flags["metadata-from-file"].removeprefix("startup-script=")).read_text()
        state = "FAILED" if self.fault("quota") else "WAITING_FOR_RESOURCES"
        self.put(name, state, hosts=HOSTS[flags["accelerator-type"]], script=script)
        return self.fault("answer-to-create")

    def list(self, flags):
        """Also lets time pass: what was waiting is ready at the next look."""
        with self._alone():
            slices = self.slices()
            for name, one in slices.items():
                if one["state"]["state"] == "WAITING_FOR_RESOURCES":
                    for host in range(one["hosts"]):
                        home = self.root / "hosts" / name / str(host)
                        home.mkdir(parents=True)
                        self._shell(home, one["script"])
                    self.put(name, "ACTIVE")
        print(json.dumps([*slices.values()]))

    def delete(self, flags, name):
        with self._alone():
            if name not in self.slices():
                sys.exit(f"NOT_FOUND: {name}")
            if "force" not in flags:
                sys.exit(f"FAILED_PRECONDITION: {name} is in use")
            self.power_off(name)
            (self.root / "slices" / f"{name}.json").unlink()

    def ssh(self, flags, name):
        return max(self._shell(home, flags["command"]) for home in self._homes(name, flags))

    def scp(self, flags, source, target):
        name, path = target.split(":")
        for home in self._homes(name, flags):
            shutil.copy(source, home / path)

    def cp(self, flags, source, url):
        replace(self._object(url), Path(source).read_bytes())

    def cat(self, flags, url):
        matches = sorted(glob.glob(str(self._object(url))))  # noqa: PTH207
        print(*(Path(match).read_text() for match in matches), sep="", end="")
        return not matches

    def rsync(self, flags, url, target):
        source = self._object(url)
        for file in source.rglob("*"):
            name = str(file.relative_to(source))
            if file.is_file() and not re.match(flags.get("exclude", "$^"), name):
                replace(Path(target, name), file.read_bytes())
        return not source.exists()


def main(arguments):
    cloud = Cloud(Path(os.environ["CLOUD"]))
    with (cloud.root / "calls").open("a") as calls:
        caller = "host" if "STAND_IN_HOST" in os.environ else "user"
        calls.write(json.dumps([caller, "gcloud", *arguments]) + "\n")
    words = [one for one in arguments if not one.startswith("--")]
    old = caller == "host" and (cloud.root / "old-hosts").exists()
    if old and words[0] == "alpha":
        words = words[1:]
    elif words[0] == "alpha" or (old and "queued-resources" in words):
        sys.exit("Invalid choice")
    flags = dict(one[2:].partition("=")[::2] for one in arguments if one.startswith("--"))
    length = 2 if words[0] == "storage" else 4
    if unknown := flags.keys() - FLAGS[" ".join(words[:length])]:
        sys.exit(f"unrecognized arguments: {unknown}")
    verb = words[length - 1]
    if cloud.fault(verb) or cloud.fault(f"{caller}-{verb}"):
        sys.exit("UNAVAILABLE: try again")
    return getattr(cloud, verb)(flags, *words[length:])


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))

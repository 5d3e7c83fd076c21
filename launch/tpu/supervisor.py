"""Runs on the user's machine: rents the slice, replaces it when it is lost, and sees it deleted."""

import contextlib
import signal
import time

from launch.commands import Failed, as_text, output_of, say, with_retries
from launch.tpu import gcloud, hosts
from launch.tpu.session import Session
from wideattn.system.errors import UserError

LOST = ("SUSPENDED", "FAILED")
GONE = "GONE"
ENDED = ("DELETING", GONE)
MOST_FAILURES = 5  # requests in a row that fail without giving a slice
DELETE_TRIES = 5
DELETE_SECONDS = 900


class Supervisor:
    def __init__(self, session: Session) -> None:
        self.session, self.job = session, session.job()
        self.failures = 0

    def state(self) -> str:
        listing = with_retries(gcloud.list_slices(self.job), self.job.poll_seconds)
        return gcloud.states(listing).get(self.job.slice_name, GONE)

    def outcome(self, last_chance: bool = False) -> int | None:
        """The queue's exit status, once the hosts have finished it."""
        command = gcloud.read(self.job, "outcome")
        with contextlib.suppress(Failed):
            return int(with_retries(command, pause=0.2) if last_chance else output_of(command))
        return None

    def supervise(self, detach: bool) -> int:
        """Returns the exit status. However it ends, short of detaching, it deletes the slice."""
        signal.signal(signal.SIGHUP, signal.SIG_IGN)  # a closed terminal ends nothing
        say("Ctrl-C lets the hosts save, and deletes the slice.")
        try:
            status = self._watch(detach)
        except BaseException as error:
            self.shut_down(reason=error)
            raise
        if status is None:
            say(self._detached_notice())
            return 0
        self.shut_down(save=False)
        say("Done." if status == 0 else "Finished with failures; see `tpu logs`.")
        say(f"The results are in {self.job.out}: python -m launch tpu fetch {self.job.name}")
        return status

    def shut_down(self, save: bool = True, reason: BaseException | None = None) -> None:
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, lambda *_: say("Still deleting the slice; please wait."))
        try:
            if save and self.session.started.exists():
                say("Asking the hosts to save.")
                hosts.stop(self.job)
        finally:
            self._delete(reason)

    def _watch(self, detach: bool) -> int | None:
        if self.session.attempt == 0:
            self._request()
        shown = None
        while True:
            try:
                state = self.state()
            except Failed as error:  # the hosts work on while this machine is offline
                state = f"unknown. {error}"
            # After the state, because hosts post the outcome before they delete the slice.
            if (status := self.outcome(last_chance=state in ENDED)) is not None:
                return status
            if state != shown:
                say(f"{time.strftime('%H:%M:%S')} {self.job.slice_name} is {state}")
                shown = state
            self._answer(state, detach)
            if detach and self.session.started.exists():
                return None
            time.sleep(self.job.poll_seconds)

    def _answer(self, state: str, detach: bool) -> None:
        go_on = "Run the same `tpu run` command to go on from the last checkpoints."
        if time.time() > self.job.deadline:
            raise Failed(f"--max-hours passed before the work was done. {go_on}")
        if self.session.cancelled.exists() or state in ENDED:
            raise Failed(f"The slice was deleted, by someone or for being idle. {go_on}")
        if state in LOST:
            self.failures = self.failures + 1 if state == "FAILED" else 0
            if self.failures == MOST_FAILURES:
                raise Failed(f"{MOST_FAILURES} requests in a row failed. Check the zone's quota.")
            self._delete()
            self._request()
        elif state == "ACTIVE" and not self.session.started.exists():
            self._deploy(detach)

    def _request(self) -> None:
        self.session.next_attempt()
        say(f"Asking for a {self.job.hardware.accelerator_type} (attempt {self.session.attempt}).")
        try:
            with_retries(
                gcloud.create(self.job, self.session.startup_script), self.job.poll_seconds
            )
        except Failed:
            if self.state() == GONE:  # otherwise only the answer was lost
                raise

    def _check_can_delete_itself(self, detach: bool) -> None:
        for _ in range(3):  # the API may be busy
            said = with_retries(hosts.access_command(self.job), self.job.poll_seconds)
            if "NOT_FOUND" in said:
                return
            time.sleep(self.job.poll_seconds)
        fault = (
            f"{said.strip()}\nThe slice CANNOT DELETE ITSELF: its service account needs the role "
            "roles/tpu.admin, and the scope cloud-platform."
        )
        if detach:
            raise UserError(f"{fault} Grant those, or leave out --detach.")
        say(f"warning: {fault} Only this command will delete it, so keep it running.")

    def _deploy(self, detach: bool) -> None:
        try:
            self._check_can_delete_itself(detach)
            say(f"Installing on {self.job.hardware.hosts} host(s).")
            hosts.deploy(self.job, self.session.bundle, self.session.attempt)
        except Failed:
            if self.state() == "ACTIVE":
                raise
            return  # preempted meanwhile
        self.session.started.touch()
        say(f"Started. To follow it: python -m launch tpu logs {self.job.name}")

    def _delete(self, reason: BaseException | None = None) -> None:
        """Believes only the list of slices, whatever the delete command says."""
        command, problem = gcloud.delete(self.job), ""
        say(f"Deleting {self.job.slice_name}.")
        for _ in range(DELETE_TRIES):
            try:
                output_of(command, DELETE_SECONDS)
            except Failed as error:  # also when a host got there first
                problem = str(error)
            with contextlib.suppress(Failed):
                if self.state() == GONE:
                    say(f"{self.job.slice_name} is deleted.")
                    return
            # The API refuses to delete a slice that it is still creating, which takes minutes.
            time.sleep(4 * self.job.poll_seconds)
        earlier = f"{reason}\n" if isinstance(reason, Failed | UserError) else ""
        raise Failed(
            f"{earlier}{problem}\n{self.job.slice_name} MAY STILL BE RUNNING AND BILLED. "
            f"Delete it with:\n  {as_text(command)}"
        )

    def _detached_notice(self) -> str:
        return (
            f"{self.job.slice_name} is running and billed. Its hosts delete it when the work ends, "
            f"or at {time.ctime(self.job.deadline)}. Nothing replaces it if it is preempted.\n"
            f"To check, watch or end it: python -m launch tpu status|watch|delete {self.job.name}"
        )

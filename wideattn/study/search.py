"""Training the trials that find each model's learning rate."""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from wideattn.config import rates
from wideattn.config.order import stable_steps
from wideattn.config.rates import Search
from wideattn.config.sweep import Run
from wideattn.parallel import hosts
from wideattn.results.trials import scores_of
from wideattn.store import storage
from wideattn.store.run_folder import is_final
from wideattn.study.plan import Data, Plan, check_can_resume, plan_for
from wideattn.system.console import say
from wideattn.system.errors import UserError

Train = Callable[[list[Run], Plan], object]
"""It takes these runs to their results."""


@dataclass
class _Chain:
    """Searches that follow each other. The first that is left is under way."""

    left: list[Search]
    start: float
    trials: dict[float, Run]


def with_rates(
    runs: list[Run], plan: Plan, data: Data, seed: int, train: Train
) -> tuple[list[Run], Plan]:
    """The runs with a rate in place of "auto", and a plan in which they go on from their trials."""
    chosen = hosts.on_main(lambda: _rates_in_use(runs, plan))
    winners: dict[str, Run] = {}
    chains = [_Chain(own, rates.first_rate(own[0].runs[0].study), {}) for own in rates.chains(runs)]

    def next_trials(chain: _Chain) -> list[Run]:
        """Ends each search that has its answer, and gives the trials of the first without one."""
        while chain.left:
            search = chain.left[0]
            models = [rates.model_of(run) for run in search.runs]
            if models[0] in chosen:
                chain.start = chosen[models[0]]
            else:
                if trials := _more_trials(chain, plan, seed):
                    return trials
                if winner := _end(chain, plan):
                    chain.start = float(winner.study.train.learning_rate)
                    winners[models[0]] = winner
            if search.is_final:
                chosen.update({name: chain.start for name in models if name not in chosen})
            chain.left, chain.trials = chain.left[1:], {}
        return []

    while trials := [trial for chain in chains for trial in next_trials(chain)]:
        hosts.on_main(lambda: _check_can_resume(trials, plan, data))
        say(f"Trying {len(trials)} learning rate(s)")
        leaders = hosts.on_main(lambda: _leaders(chains, trials, plan))
        of_trials = plan_for(plan.folder, trials, data, plan.machine, plan.dtype)
        train(trials, replace(of_trials, leaders=leaders))

    decided, shorter = [], dict(plan.shorter)
    for run in runs:
        model = rates.model_of(run)
        decided.append(
            run.changed(train={"learning_rate": chosen[model]}) if model in chosen else run
        )
        if (winner := winners.get(model)) and _begins_as(run, winner, plan):
            both = [*shorter[run.name], winner]
            shorter[run.name] = sorted(both, key=lambda one: -(stable_steps(one) or 0))
    return decided, replace(plan, shorter=shorter)


def _rates_in_use(runs: Sequence[Run], plan: Plan) -> dict[str, float]:
    """By model, the rate of a run that has trained. It holds whatever has become of the trials."""
    found = {}
    for run in (one for one in runs if one.study.train.learning_rate == "auto"):
        folder = plan.folder.run(run)
        with suppress(UserError):  # a damaged run is named when its turn comes
            if folder.saved_step() or is_final(folder.result()):
                found[rates.model_of(run)] = float(folder.study().train.learning_rate)
    return found


def _more_trials(chain: _Chain, plan: Plan, seed: int) -> list[Run]:
    search = chain.left[0]
    scores = hosts.on_main(lambda: scores_of(plan.folder, chain.trials.values()))
    if len(scores) < len(chain.trials):  # one did not fit, and nor will the run
        return []
    longest = search.tried(lambda run: plan[run].spec.train.steps)
    first = replace(longest, study=longest.study.model_copy(update={"seeds": [seed]}))
    new = {
        rate: rates.trial_of(first, plan[longest].spec.train, rate, search.narrowed)
        for rate in rates.next_rates(chain.start, scores)
    }
    chain.trials |= new
    return list(new.values())


def _leaders(chains: Sequence[_Chain], new: Sequence[Run], plan: Plan) -> dict[str, Run]:
    """Only earlier rounds count, so that a trial's fate does not depend on which ends first."""
    found, names = dict[str, Run](), {trial.name for trial in new}
    for chain in chains:
        earlier = (trial for trial in chain.trials.values() if trial.name not in names)
        if best := rates.best(scores_of(plan.folder, earlier)):
            found |= {t.name: chain.trials[best] for rate, t in chain.trials.items() if rate > best}
    return found


def _end(chain: _Chain, plan: Plan) -> Run | None:
    """The trial that has won. Of all checkpoints, only that from which its run goes on is kept."""

    def best_rate() -> float | None:
        scores = scores_of(plan.folder, chain.trials.values())
        best = rates.best(scores)
        for rate in scores:
            folder = plan.folder.run(chain.trials[rate])
            storage.remove(folder.checkpoints)
            if rate != best:
                storage.remove(folder.stable.path)
        return best

    if not (rate := hosts.on_main(best_rate)):
        return None
    say(f"{rates.model_of(chain.left[0].runs[0])}: the best rate tried is {rate:g}")
    return chain.trials[rate]


def _begins_as(run: Run, trial: Run, plan: Plan) -> bool:
    """Whether the trial's steps, until its rate fell, are also the run's first."""
    train, shared = plan[run].spec.train, stable_steps(trial)
    if not shared or run.seed != trial.seed or run.study.model != trial.study.model:
        return False
    return train.warmup == trial.study.train.warmup and shared <= train.steps - train.decay_steps


def _check_can_resume(trials: Sequence[Run], plan: Plan, data: Data) -> None:
    for trial in trials:
        plan.folder.run(trial).check_is_ours()
        if plan.folder.run(trial).started:
            check_can_resume(plan.folder, trial, data[trial.study.data])


def forget(runs: Sequence[Run], afresh: Collection[str], plan: Plan) -> None:
    """Removes the trials of each chain whose runs are all to be trained afresh."""
    for chain in rates.chains(runs):
        if all(run.name in afresh for search in chain for run in search.runs):
            for search in chain:
                for folder in plan.folder.trials_of(search):
                    with folder.locked():
                        folder.clear()

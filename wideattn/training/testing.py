"""Testing the weights that a run has chosen, once."""

from typing import Any

import jax
import numpy as np

from wideattn.data.dataset import Dataset
from wideattn.data.examples import Split
from wideattn.inference import diagnostics, divergence, evaluation, probes
from wideattn.model.weights import Weights
from wideattn.parallel import hosts, stopping
from wideattn.store.run_folder import RunFolder
from wideattn.system.console import progress, warn
from wideattn.training.loop import Trained
from wideattn.training.programs import Programs
from wideattn.training.spec import RunSpec


def scores_of(
    run: RunSpec, programs: Programs, data: Dataset, folder: RunFolder, trained: Trained
) -> dict[str, Any]:
    """The run's scores. Its test predictions are written too."""
    inference, (best, chosen, steps) = programs.inference, trained
    with stopping.deferred() as check:

        def tested(examples: int) -> None:
            update(examples)
            check()

        temperature = evaluation.fitted_temperature(inference, best, data.validation)
        with progress(f"{run.name} test", len(data.test)) as update:
            scores, each = evaluation.score(
                inference, best, data.test, run.metric, tested, temperature
            )
        probed = probes.measured(inference, best, data)
        if programs.source and run.teacher and run.is_reshaped:
            source = programs.source, programs.source_weights()
            against = divergence.measured(inference, best, *source, data.test)
            each = each.assign(**{name: x / each.tokens for name, x in against.items()})
            scores |= {name: float(x.sum() / each.tokens.sum()) for name, x in against.items()}
    hosts.on_main(lambda: folder.write_predictions(each))
    return {
        "metric": run.metric,
        "steps": steps,
        "best_step": chosen["step"],
        **{name: value for name, value in chosen.items() if name.startswith("validation_")},
        **{f"test_{name}": value for name, value in scores.items()},
        "test_examples": len(data.test),
        "temperature": temperature,
        "likeness": _token_correlation(run, programs, best, data.validation),
        **({"probes": probed} if probed else {}),
    }


def _token_correlation(
    run: RunSpec, programs: Programs, best: Weights, split: Split
) -> dict | None:
    """A diagnostic of how a model was initialised, which must not cost a run its result."""
    if run.source:
        return None
    tokens = split.tokens(np.linspace(0, len(split) - 1, diagnostics.EXAMPLES, dtype=int))
    try:
        both = {"initial": programs.initial_state(run.seed).weights, "trained": best}
        return {when: programs.token_correlation(one, tokens) for when, one in both.items()}
    except (jax.errors.JaxRuntimeError, MemoryError) as error:
        warn(f"{run.name}: the tokens' correlation was not measured ({str(error)[:200]})")
        return None

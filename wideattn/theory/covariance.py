"""`wideattn covariance`: random finite networks beside the SDE, as tables.

- `correlation.csv`: The first two tokens' mean correlation by layer: shaped, the SDE, unshaped and
  pre-LN.
- `distribution.csv`, `agreement.csv`: The final correlation's histogram, and its Kolmogorov-Smirnov
  distance from the SDE's.
- `gamma.csv`: That agreement for six values of γ.
- `ablation.csv`: Without the identity, the centring or the temperature.
- `stopping.csv`: When an eigenvalue first leaves [1e-4, 1e4], for attention alone, from 100 times
  the covariance, up to depth = width.

The last three take at most 1,024 samples. Figures and `report.html` stand beside them.
"""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy import stats

from wideattn.system.console import say
from wideattn.system.errors import UserError
from wideattn.theory import networks, sde
from wideattn.theory.networks import Network

Paths = Float[np.ndarray, "times paths m m"]
GAMMAS = (0.1, 0.2, 0.4, 0.6, 0.8, 1.0)
BAD_START = 100
"""Stopping times start from this multiple of the covariance, or hardly any path would stop."""
_STEP = 0.01 / 8
"""Of the solver, in time × γ². A step of 0.01 at γ = 1 overstates the variance by a tenth."""
_SIDE_SAMPLES = 1024
"""For all but the main comparison."""
_MOST_ENTRIES = 2**25


class Experiment(NamedTuple):
    network: Network
    depth: int
    samples: int
    start: Any
    seed: int

    def checked(self) -> "Experiment":
        self.network.shaping.checked()
        start = sde.checked(self.start)
        if start.ndim > 2 or not 2 <= len(start) <= self.network.width // 2:
            raise UserError("The covariance must be of 2 tokens or more, and at most half --width.")
        if self.samples * len(start) ** 4 > _MOST_ENTRIES:
            raise UserError(
                f"The SDE's memory grows as tokens⁴, so for {len(start)} tokens --samples can be "
                f"at most {_MOST_ENTRIES // len(start) ** 4:,}."
            )
        shaping = self.network.shaping
        if shaping.c_plus == shaping.c_minus == -(self.network.width**0.5):
            raise UserError(
                "With c_plus = c_minus = -sqrt(width), both of the ReLU's slopes are 0."
            )
        return self._replace(start=start)

    def of_networks(self, network: Network) -> Paths:
        return networks.sample(network, self._starts(), self.depth, self._rng(0))

    def of_sde(self, shaping: sde.Shaping, part: sde.Part = "block") -> Paths:
        steps = math.ceil(self.horizon * max(shaping.gamma**2, 1 / 8) / _STEP)
        coefficients = partial(sde.coefficients, s=shaping, part=part)
        return sde.solve(self._starts(), coefficients, self.horizon, steps, self._rng(1))

    @property
    def horizon(self) -> float:
        return self.depth / self.network.width

    def _starts(self) -> np.ndarray:
        return np.repeat(self.start[None], self.samples, 0)

    def _rng(self, stream: int) -> np.random.Generator:
        return np.random.default_rng([self.seed, stream])


def tables(whole: Experiment) -> dict[str, pd.DataFrame]:
    """By the names of their files."""
    shaped, side = whole.network, whole._replace(samples=min(whole.samples, _SIDE_SAMPLES))
    say("Sampling shaped, unshaped and pre-LN networks, and the SDE")
    main = {
        "shaped": whole.of_networks(shaped),
        "SDE": whole.of_sde(shaped.shaping),
        "unshaped": whole.of_networks(shaped.unshaped()),
        "pre-LN": whole.of_networks(shaped.unshaped()._replace(pre_ln=True)),
    }
    say("Sampling the ablation, other values of gamma, and stopping times")
    ablated = {"shaped": main["shaped"]} | {
        f"no {change}": side.of_networks(shaped._replace(**{change: False}))  # type: ignore[arg-type]
        for change in ("identity", "centring", "temperature")
    }
    others = (shaped._replace(shaping=shaped.shaping._replace(gamma=g)) for g in GAMMAS)
    by_gamma = [_agreement(n, side.of_networks(n), side.of_sde(n.shaping)) for n in others]
    return {
        "correlation": _by_depth(main, whole.depth),
        "distribution": _histograms(main["shaped"], main["SDE"]),
        "agreement": pd.DataFrame([_agreement(shaped, main["shaped"], main["SDE"])]),
        "gamma": pd.DataFrame(by_gamma),
        "ablation": _by_depth(ablated, whole.depth),
        "stopping": pd.DataFrame(_stopping(side)),
    }


def _correlation(V: sde.Covariances) -> Float[np.ndarray, " paths"]:
    """Of the first two tokens, in the paths that have not blown up."""
    return sde.correlations(V[~sde.blown_up(V)])[:, 0, 1]


def _by_depth(models: dict[str, Paths], depth: int) -> pd.DataFrame:
    rows = [
        {
            "model": name,
            "layer": layer,
            "correlation": pd.Series(_correlation(V)).mean(),
            "median_variance": pd.Series(V[:, 0, 0]).median(),
            "blown_up": sde.blown_up(V).sum(),
        }
        for name, paths in models.items()
        for layer, V in zip(np.linspace(0, depth, len(paths)), paths, strict=True)
    ]
    return pd.DataFrame(rows)


def _histograms(network: Paths, solved: Paths) -> pd.DataFrame:
    edges = np.linspace(-1, 1, 41)
    counts = {
        name: np.histogram(_correlation(paths[-1]), edges)[0]
        for name, paths in (("network", network), ("sde", solved))
    }
    return pd.DataFrame({"low": edges[:-1], "high": edges[1:]} | counts)


def _agreement(network: Network, sampled: Paths, solved: Paths) -> dict[str, float]:
    ends = {"network": _correlation(sampled[-1]), "sde": _correlation(solved[-1])}
    row = {"gamma": network.shaping.gamma, "samples": sampled.shape[1]}
    for name, rho in ends.items():
        row |= {f"{name}_mean": pd.Series(rho).mean(), f"{name}_sd": pd.Series(rho).std()}
        row[f"{name}_blown_up"] = sampled.shape[1] - len(rho)
    any_left = all(map(len, ends.values()))
    return row | {"ks": stats.ks_2samp(*ends.values()).statistic if any_left else math.nan}


def _stopping(side: Experiment) -> Iterator[dict[str, Any]]:
    """Of attention alone, whose cubic drift is what blows up, until depth equals width."""
    bad = side._replace(start=BAD_START * side.start, depth=side.network.width)
    for gamma in (0.05, *GAMMAS):
        network = bad.network._replace(shaping=bad.network.shaping._replace(gamma=gamma), mlp=False)
        both = bad.of_networks(network), bad.of_sde(network.shaping, "attention")
        for name, paths in zip(("network", "SDE"), both, strict=True):
            times = sde.stopping_times(paths, 1)
            tenth, median = np.quantile(times.clip(max=1), [0.1, 0.5])
            found = {"tenth_percentile": tenth, "median": median, "stopped": (times <= 1).mean()}
            yield {"model": name, "gamma": gamma} | found

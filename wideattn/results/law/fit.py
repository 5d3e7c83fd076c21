"""The law of McLeish et al. (arXiv 2502.06857), its fit, and intervals for its predictions.

L = A / width^α + B / layers^β + C / parameters^γ + D / tokens^δ + E
"""

import itertools
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy import optimize, special, stats

from wideattn.results import ladder
from wideattn.results.law.effect import Effect, effect_of
from wideattn.system.errors import UserError

SYMBOLS = {"width": ("A", "alpha"), "layers": ("B", "beta")}
SYMBOLS |= {"parameters": ("C", "gamma"), "tokens": ("D", "delta")}
_HUBER = 1e-3  # of log losses, as in Hoffmann et al. (arXiv 2203.15556)
_FIRST_EXPONENTS, _EXPONENTS = (0.1, 0.25, 0.5, 1.0), (0.01, 2.0)
_RESAMPLES = 60
_CLEARLY_MORE = 1.5  # the error on a few held-out models is often this much larger by chance

ByRow = Float[np.ndarray, " rows"]


class Law(NamedTuple):
    terms: tuple[str, ...]
    centres: Float[np.ndarray, " terms"]
    """The logarithms at which each term equals its scale. They keep the fit well conditioned."""
    numbers: Float[np.ndarray, " 2*terms+1"]
    """The terms' scales, their exponents, and E."""

    def __call__(self, table: pd.DataFrame) -> ByRow:
        return _losses(self.numbers, self.logarithms(table))

    def logarithms(self, table: pd.DataFrame) -> Float[np.ndarray, "rows terms"]:
        return np.log(table[list(self.terms)].to_numpy(float)) - self.centres

    def coefficients(self) -> dict[str, float]:
        scales, exponents = self.numbers[:-1].reshape(2, -1)
        plain = zip(scales * np.exp(exponents * self.centres), exponents, strict=True)
        symbols = (symbol for term in self.terms for symbol in SYMBOLS[term])
        values = [*np.ravel(list(plain)).tolist(), float(self.numbers[-1])]
        return dict(zip([*symbols, "E"], values, strict=True))

    def errors(self, table: pd.DataFrame) -> ByRow:
        """The logarithm of each prediction over its loss."""
        return np.log(self(table) / table.loss.to_numpy())

    def huber_sum(self, table: pd.DataFrame, threshold: float = _HUBER) -> float:
        return float(special.huber(threshold, self.errors(table)).sum())

    def refitted(self, table: pd.DataFrame, **options: Any) -> "Law":
        """The nearest optimum on `table`, from these numbers."""
        x, wanted, count = self.logarithms(table), np.log(table.loss.to_numpy()), len(self.terms)

        def jacobian(numbers: np.ndarray) -> np.ndarray:
            powers = np.exp(-numbers[count:-1] * x)
            columns = [powers, -x * numbers[:count] * powers, np.ones((len(x), 1))]
            return np.hstack(columns) / _losses(numbers, x)[:, None]

        low = [0] * count + [_EXPONENTS[0]] * count + [0]
        high = [np.inf] * count + [_EXPONENTS[1]] * count + [np.inf]
        found = optimize.least_squares(
            lambda numbers: np.log(_losses(numbers, x)) - wanted,
            self.numbers,
            jacobian,
            (low, high),
            **{"loss": "huber", "f_scale": _HUBER, "ftol": 1e-6} | options,
        )
        return self._replace(numbers=found.x)


def _losses(numbers: np.ndarray, logarithms: Float[np.ndarray, "rows terms"]) -> ByRow:
    scales, exponents = numbers[:-1].reshape(2, -1)
    return np.exp(-exponents * logarithms) @ scales + numbers[-1]


def fitted(table: pd.DataFrame, terms: tuple[str, ...]) -> Law:
    """The best of several starts."""
    laws = (_fitted_from(exponent, table, terms) for exponent in _FIRST_EXPONENTS)
    return min(laws, key=lambda law: law.huber_sum(table))


def _fitted_from(
    exponent: float, table: pd.DataFrame, terms: tuple[str, ...], **options: Any
) -> Law:
    """The law that is reached from one exponent for all terms, and the best scales for that."""
    logarithms = np.log(table[list(terms)].to_numpy(float))
    centres = logarithms.mean(0)
    columns = np.column_stack([np.exp(-exponent * (logarithms - centres)), np.ones(len(table))])
    *scales, floor = optimize.nnls(columns, table.loss.to_numpy())[0].clip(1e-3)
    start = Law(terms, centres, np.array([*scales, *[exponent] * len(terms), floor]))
    return start.refitted(table, loss="linear", **options).refitted(table, **options)


@dataclass(frozen=True)
class Fit:
    """A law, its check on the largest models, and the intervals of its predictions."""

    table: pd.DataFrame

    def __post_init__(self) -> None:
        if faults := list(ladder.faults(self.table)):
            raise UserError(f"No law can be told from these losses: {'; and '.join(faults)}.")

    @cached_property
    def has_tokens(self) -> bool:
        """Without the term, the law holds only for budgets like the table's."""
        return ladder.tokens_vary_freely(self.table)

    @cached_property
    def _terms(self) -> dict[str, tuple[str, ...]]:
        of_size = ("parameters", "tokens") if self.has_tokens else ("parameters",)
        return {"with_shape": ("width", "layers", *of_size), "without_shape": of_size}

    @cached_property
    def laws(self) -> dict[str, Law]:
        return {name: fitted(self.table, terms) for name, terms in self._terms.items()}

    @cached_property
    def effect(self) -> Effect:
        # Always with tokens, or their gain would be credited to a wide model's larger embeddings.
        blind = fitted(self.table, ("parameters", "tokens"))
        return effect_of(self.table, -blind.errors(self.table))

    @property
    def kind(self) -> str:
        """Terms of shape that are fitted to noise would choose a shape with confidence."""
        return "with_shape" if self.effect.is_shown else "without_shape"

    @property
    def law(self) -> Law:
        return self.laws[self.kind]

    @cached_property
    def held_out(self) -> Bool[np.ndarray, " rows"]:
        return ladder.rungs(self.table["size"]) == 0

    @cached_property
    def of_the_smaller(self) -> dict[str, Law]:
        """The laws of all but the largest size."""
        smaller = self.table[~self.held_out]
        return {name: fitted(smaller, terms) for name, terms in self._terms.items()}

    def held_out_errors(self, kind: str) -> ByRow:
        return self.of_the_smaller[kind].errors(self.table[self.held_out])

    @cached_property
    def resampled(self) -> list[Law]:
        """The laws of tables of whole models, drawn with replacement: a run's rows are alike."""
        models = list(self.table.groupby("model").indices.values())
        draws = np.random.default_rng(0).integers(len(models), size=(_RESAMPLES, len(models)))
        tables = (self.table.iloc[np.concatenate([models[i] for i in draw])] for draw in draws)
        # Each starts afresh. From the law itself, all would agree on what the data leaves open.
        starts = zip(itertools.cycle(_FIRST_EXPONENTS), tables)
        return [_fitted_from(one, table, self.law.terms, max_nfev=30) for one, table in starts]

    def predictions(self, rows: pd.DataFrame) -> pd.DataFrame:
        """`predicted`, and from `low` to `high` a 95% interval for the loss of one such run.

        Its variance is that of the fit and of a run's own noise. Where the error on the held-out
        size is clearly more than those explain, the law is not quite right, and that error takes
        their place. It grows with the distance, where that is more than was held out.
        """
        table, predicted = self.table, self.law(rows)
        drawn = np.log([law(rows) / predicted for law in self.resampled])
        # By the median, since a resample that lacks a whole size can predict anything.
        of_the_fit = np.median(abs(drawn), axis=0) / stats.norm.ppf(0.75)
        spare = len(table) - len(self.law.numbers)
        spread = np.hypot(of_the_fit, np.sqrt((self.law.errors(table) ** 2).sum() / spare))

        own, asked = (np.log(t[["parameters", "tokens"]].to_numpy(float)) for t in (table, rows))
        outside = np.maximum(asked - own.max(0), own.min(0) - asked).max(1)
        step = np.log(table["size"].max() / table["size"][~self.held_out].max())
        steps = np.maximum(outside / step, 1)
        missed = np.sqrt((self.held_out_errors(self.kind) ** 2).mean() * steps)
        spread = np.where(missed > _CLEARLY_MORE * spread, missed, spread)
        factor = np.exp(stats.norm.ppf(0.975) * spread)
        columns = {"predicted": predicted, "low": predicted / factor, "high": predicted * factor}
        return pd.DataFrame(columns, rows.index)

    def as_json(self) -> dict[str, Any]:
        table, largest, effect = self.table, self.table[self.held_out], self.effect
        drawn = pd.DataFrame(law.coefficients() for law in self.resampled).quantile([0.025, 0.975])
        errors = {kind: abs(np.expm1(self.held_out_errors(kind))) for kind in self.laws}
        return {
            "shape_matters": effect.is_shown,
            "shape_test": {
                "p_value": effect.p_value,
                "models": len(effect.models),
                "noise": effect.noise,
            },
            "coefficients": self.law.coefficients(),
            "intervals": drawn.to_dict("list"),
            "rows": len(table),
            "models": table.model.nunique(),
            "mean_error": abs(np.expm1(self.law.errors(table))).mean(),
            "huber_sum": self.law.huber_sum(table, threshold=1e-4),  # as McLeish et al. report it
            "held_out": {
                "rows": len(largest),
                "least_parameters": float(largest.parameters.min()),
                "mean_error": {kind: each.mean() for kind, each in errors.items()},
                "largest_error": {kind: each.max() for kind, each in errors.items()},
            },
        }

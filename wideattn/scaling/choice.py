"""The best shape for a budget of FLOPs, within the limits of serving and of the text."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from wideattn.results.ladder import MOST_PASSES, flops_of
from wideattn.results.law.fit import Fit
from wideattn.results.law.losses import Recipe
from wideattn.scaling import support
from wideattn.scaling.devices import Device
from wideattn.scaling.family import Family
from wideattn.system.errors import UserError

_RATIOS_A_DOUBLING, _MOST_LAYERS = 4, 1024
_LIKE_SIZE = 0.1  # a share of the parameters
_AS_GOOD = 0.005  # a share of the loss
TEXT = "text"
FLAGS = {
    "parameters": "--max-parameters",
    "cache_mb": "--max-cache-mb",
    "token_ms": "--max-token-ms",
    "memory_gb": "--target's memory_gb",
}
"""By the column that each limits."""


@dataclass(frozen=True)
class Search:
    """Every width and depth, trained on the tokens that the budget leaves for it."""

    fit: Fit
    recipe: Recipe
    device: Device
    flops: float
    context: int
    limits: Mapping[str, float]
    serve_tokens: float = 0

    @property
    def most_tokens(self) -> float:
        study = self.recipe.study
        a_step = study.train.batch * study.data.positions
        return a_step * np.floor(MOST_PASSES * self.recipe.corpus_tokens / a_step)

    def _grid(self) -> pd.DataFrame:
        table, multiple = self.fit.table, self.recipe.study.width_multiple or 8
        family, seen = Family.of(table), table.width / table.layers
        beyond = support.BEYOND if self.fit.effect.is_shown else 1
        # Well past the largest that is supported, so that an optimum out there is seen.
        largest = support.BEYOND**2 * math.sqrt(
            self.flops / support.tokens_a_parameter(table).min() / 6
        )
        layers = np.arange(1, _MOST_LAYERS + 1)
        widest = np.sqrt(largest / layers / max(family.parameters[0], 1))
        first = np.ceil(layers * seen.min() / beyond / multiple).astype(int)
        last = (np.minimum(layers * seen.max() * beyond, widest) // multiple).astype(int)
        widths = [
            multiple * np.arange(low, high + 1) for low, high in zip(first, last, strict=True)
        ]
        depths = layers.repeat(list(map(len, widths)))
        return family.sized(pd.DataFrame({"width": np.concatenate(widths), "layers": depths}))

    @cached_property
    def shapes(self) -> pd.DataFrame:
        grid = self._grid()
        # Writing a token is the forward pass alone, which is a third of training on it.
        paid_for = (self.flops / grid.flops_a_token - self.serve_tokens / 3).round()
        grid = grid.assign(tokens=paid_for.clip(upper=self.most_tokens))[paid_for >= 1]
        is_supported = support.supported(self.fit.table, grid)
        grid = grid.assign(predicted=self.fit.law(grid), is_supported=is_supported)
        return self.device.serving(grid, self.recipe.proportions, self.context)

    def _meets(self, limits: Mapping[str, float]) -> pd.Series:
        return (self.shapes[list(limits)] <= pd.Series(limits, dtype=float)).all(axis=1)

    def _within(self, limits: Mapping[str, float]) -> pd.DataFrame:
        return self.shapes[self.shapes.is_supported & self._meets(limits)]

    @cached_property
    def allowed(self) -> pd.DataFrame:
        return self._within(self.limits)

    @cached_property
    def best(self) -> pd.Series:
        return self._best_of(self.allowed)

    def _best_of(self, shapes: pd.DataFrame) -> pd.Series:
        """That of the lowest loss. Where shape is not shown to matter, time chooses the depth."""
        lowest = shapes.loc[shapes.predicted.idxmin()]
        if self.fit.effect.is_shown:
            return lowest
        alike = shapes[abs(shapes.parameters / lowest.parameters - 1) <= _LIKE_SIZE]
        layers = alike.layers[(alike.token_ms / alike.parameters).idxmin()]
        return shapes.loc[shapes.predicted[shapes.layers == layers].idxmin()]

    @cached_property
    def _with_endless_text(self) -> "Search":
        if self.most_tokens == math.inf:
            return self
        return replace(self, recipe=self.recipe._replace(corpus_tokens=math.inf))

    @cached_property
    def free(self) -> pd.Series:
        """The best without any limit."""
        shapes = self._with_endless_text._within({})
        return self._best_of(shapes if len(shapes) else self._within({}))

    def check(self) -> None:
        """Refuses a budget that the table cannot speak of, and limits that nothing meets."""
        if reason := self._why_unsupported():
            raise UserError(
                f"The losses support no answer for --flops {self.flops:g}: {reason}. So far from "
                f"its data, a law can be absurd. {self._nearest_budget()}"
            )
        if self.allowed.empty:
            raise UserError(
                f"No shape that the losses support for --flops {self.flops:g} meets the limits. "
                f"The nearest that can be met: {self._nearest_limits()}. A smaller budget allows "
                "smaller models."
            )

    def _why_unsupported(self) -> str | None:
        table, (least, most) = self.fit.table, support.budgets(self.fit.table)
        if not least <= self.flops <= most:
            seen = flops_of(table)
            return f"their own budgets go from {seen.min():.2g} to {seen.max():.2g} FLOPs"
        cause = f"with --serve-tokens {self.serve_tokens:g}, " if self.serve_tokens else ""
        if not self.shapes.is_supported.any():
            return f"{cause}it trains no model that is near theirs in size and tokens a parameter"
        endless = self._with_endless_text
        lowest = endless.shapes.loc[endless.shapes.predicted.idxmin()]
        is_ruled_out = (
            lowest.tokens > self.most_tokens or not endless._meets(self.limits)[lowest.name]
        )
        # The optimum is flat, so one that lies just outside has a neighbour that is as good.
        is_near = endless._within({}).predicted.min() <= (1 + _AS_GOOD) * lowest.predicted
        if is_near or is_ruled_out:
            return None
        each = support.tokens_a_parameter(table)
        return (
            f"{cause}the law asks for {lowest.parameters:.2g} parameters on "
            f"{lowest.tokens / lowest.parameters:,.1f} tokens each, and they have at least "
            f"{table.parameters.min():.2g}, on {each.min():,.1f} to {each.max():,.1f}"
        )

    def _nearest_budget(self) -> str:
        low, high = np.log10(support.budgets(self.fit.table))
        budgets = [step * 10**power for power in np.arange(np.ceil(low), high) for step in (1, 3)]
        for flops in sorted(budgets, key=lambda one: abs(math.log(one / self.flops))):
            if not replace(self, flops=flops)._why_unsupported():
                return f"The nearest budget that they support is about {flops:.0e}."
        return "Add runs that are nearer to that."

    def _nearest_limits(self) -> str:
        """Each limit that would do if it alone were eased, or else all of them eased alike."""
        supported, ways = self._within({}), []
        for name in self.limits:
            others = {key: value for key, value in self.limits.items() if key != name}
            if len(rest := self._within(others)):
                ways.append(f"{FLAGS[name]} {_rounded_up(rest[name].min())}")
        if ways:
            return ", or ".join(ways)
        over = supported[list(self.limits)] / pd.Series(self.limits)
        nearest = supported.loc[over.max(axis=1).idxmin()]
        unmet = [name for name, most in self.limits.items() if nearest[name] > most]
        return " with ".join(f"{FLAGS[name]} {_rounded_up(nearest[name])}" for name in unmet)

    @cached_property
    def binding(self) -> list[str]:
        """The limits that decide the choice. Of two that decide it alike, one is named."""
        needed = dict(self.limits)
        for name in reversed(list(self.limits)):
            others = {key: most for key, most in needed.items() if key != name}
            if self._best_of(self._within(others)).name == self.best.name:
                needed = others
        is_short = self.best.tokens >= self.most_tokens
        if not is_short and self.free.tokens > self.most_tokens:  # the choice may lie just below
            unlimited = self._with_endless_text._within(needed)
            is_short = unlimited.empty or self._best_of(unlimited).tokens > self.most_tokens
        return [*needed, *([TEXT] if is_short else [])]

    @property
    def cost_of_limits(self) -> float:
        """As a share of the loss."""
        return max(self.best.predicted / self.free.predicted - 1, 0)

    def valley(self, margin: float) -> pd.DataFrame:
        """For each aspect ratio, the size with the lowest loss. `as_good` is within `margin`."""
        ratios = (_RATIOS_A_DOUBLING * np.log2(self.allowed.aspect_ratio)).round()
        lowest = self.allowed.predicted.groupby(ratios).idxmin()
        lowest[ratios[self.best.name]] = self.best.name
        shapes = self.allowed.loc[lowest].drop(columns=["flops_a_token", "is_supported"])
        shapes = shapes.assign(**self.fit.predictions(shapes))
        shapes["as_good"] = shapes.predicted <= (1 + margin) * self.best.predicted
        # How often resampling the models leaves each as good, which says how firm the range is.
        drawn = np.array([law(shapes) for law in self.fit.resampled])
        shapes["share_as_good"] = (drawn <= (1 + margin) * drawn.min(1, keepdims=True)).mean(0)
        return shapes

    def shortlist(self, valley: pd.DataFrame) -> pd.DataFrame:
        """Of those as good: the best first, then the deepest, the widest, and one between each."""
        good = valley[valley.as_good]
        best, last = list(good.index).index(self.best.name), len(good) - 1
        return good.iloc[list(dict.fromkeys([best, 0, best // 2, (best + last + 1) // 2, last]))]

    def fronts(self) -> pd.DataFrame:
        """The shapes that no faster one beats: of all, and of those `within_limits`."""
        both = {False: self._within({}), True: self.allowed}
        found = []
        for is_within, shapes in both.items():
            by_time = shapes.sort_values("token_ms").drop(columns=["flops_a_token", "is_supported"])
            is_record = by_time.predicted < by_time.predicted.cummin().shift(fill_value=math.inf)
            found.append(by_time[is_record].assign(within_limits=is_within))
        return pd.concat(found)


def _rounded_up(value: float) -> str:
    """To three figures, so that it is met as it is shown."""
    unit = 10.0 ** (math.floor(math.log10(value)) - 2)
    return f"{math.ceil(value / unit * (1 + 1e-9)) * unit:.3g}"

"""A search space: the values that each setting may take, and how to search them."""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from clusternet_ray.errors import InputError
from clusternet_ray.settings import Setting, Value, Values, setting
from clusternet_ray.training.automatic import AUTOMATIC
from clusternet_ray.training.recipe import CHOICES, Recipe, applicable_settings

MAX_TRIALS = 100_000


@dataclass(frozen=True)
class Auto:
    """The value that suits the data, times a factor."""

    factor: float = 1.0

    def resolve(self, value: int, rule: Setting) -> int:
        return int(np.clip(round(value * self.factor), rule.low, rule.high))


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    log: bool = False

    def __contains__(self, value: float) -> bool:
        return self.low <= value <= self.high


Domain = tuple[Value | Auto, ...] | Range


@dataclass(frozen=True)
class Space:
    name: str
    domains: Mapping[str, Domain]
    search: str = setting(
        "grid",
        "`grid` tries every combination. `nearby` starts from each list's first value, changes one setting at a time, "
        "and stays with the start unless a change clearly wins. `tpe` learns where to look; ranges imply it.",
        choices=("grid", "nearby", "tpe"),
    )
    trials: int = setting(0, "The most trials to run; 0 means the whole grid, or 30 for `tpe`.", 0, MAX_TRIALS)
    prune: bool = setting(False, "Stop a trial whose first two folds validate worse than the median trial's.")
    reserved: int = setting(0, "Samples per class to set aside, unless the manifest reserves some.", 0, 10**9)

    @property
    def is_adaptive(self) -> bool:
        """Whether one fold's validation scores can decide which trials the other folds get to choose from."""
        return self.search == "tpe" or self.prune

    def fitted(self, automatic: Mapping[str, int]) -> Self:
        """With numbers in place of `auto`, which is also what an automatic setting is when left out."""
        rules = applicable_settings({})
        domains = dict.fromkeys(AUTOMATIC, (Auto(),)) | dict(self.domains)
        for name, domain in domains.items():
            if not isinstance(domain, Range):
                values = (v.resolve(automatic[name], rules[name]) if isinstance(v, Auto) else v for v in domain)
                domains[name] = tuple(dict.fromkeys(values))
        return replace(self, domains=domains)

    def is_automatic(self, name: str) -> bool:
        domain = self.domains.get(name, (Auto(),))
        return not isinstance(domain, Range) and any(isinstance(value, Auto) for value in domain)

    def branches(self) -> Iterator[dict[str, Domain]]:
        """For each pair of a clustering and a model, the domains of the settings that matter to it."""
        lists = [self.domains.get(name, (rule.default,)) for name, rule in CHOICES.items()]
        for pair in itertools.product(*(values for values in lists if not isinstance(values, Range))):
            chosen = dict(zip(CHOICES, pair, strict=True))
            domains = {name: self.domains.get(name, (r.default,)) for name, r in applicable_settings(chosen).items()}
            yield domains | {name: (value,) for name, value in chosen.items()}

    def varied(self) -> list[str]:
        """The settings that tell this space's trials apart."""
        return [name for name, domain in self.domains.items() if isinstance(domain, Range) or len(domain) > 1]

    def size(self) -> float:
        """How many different trials there are."""
        if self.search == "nearby":
            return len(self.points())
        return sum(
            math.prod(math.inf if isinstance(domain, Range) else len(domain) for domain in branch.values())
            for branch in self.branches()
        )

    def points(self) -> list[Values]:
        """Every trial of a fitted space without ranges, once. The first takes each list's first value."""
        lists = [{n: d for n, d in branch.items() if not isinstance(d, Range)} for branch in self.branches()]
        if self.search == "nearby":
            starts = [{name: values[0] for name, values in branch.items()} for branch in lists]
            changes = [starts[0] | {name: value} for name, values in lists[0].items() for value in values[1:]]
            points = [starts[0], *changes, *starts[1:]]
        elif self.size() > MAX_TRIALS:
            raise InputError(
                f"{self.name} has {self.size():,} combinations, and the limit for a grid is {MAX_TRIALS:,}. "
                "Shorten its lists, or add 'search: tpe'."
            )
        else:
            points = [dict(zip(b, values, strict=True)) for b in lists for values in itertools.product(*b.values())]
        return [Recipe.from_values(point).values() for point in points]

    def __contains__(self, values: Mapping[str, Value]) -> bool:
        return any(
            all(name in values and values[name] in domain for name, domain in branch.items())  # type: ignore[operator]
            for branch in self.branches()
        )

"""Search spaces: the values that each setting may take. Only plain YAML is read, so a file can run nothing."""

import itertools
import math
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import yaml

from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.messages import suggest
from clusternet_ray.models import MODELS, Architecture
from clusternet_ray.models.multiscale import Multiscale
from clusternet_ray.settings import Setting, Value, Values, declared, setting
from clusternet_ray.storage import is_there, local_path
from clusternet_ray.training.recipe import AUTOMATIC, CHOICES, OPTIONS, Recipe, applicable_settings

MAX_TRIALS = 100_000

_PACKAGE = Path(__file__).parents[1]
# A wheel carries the spaces inside the package, a checkout beside it. A registered model's copy may have none.
SHIPPED = (_PACKAGE if (_PACKAGE / "search_spaces").is_dir() else _PACKAGE.parent) / "search_spaces"
_AUTO = re.compile(r"auto(?:\s*(?P<operator>[*/])\s*(?P<number>\d*\.?\d*[1-9]\d*\.?\d*))?")

Entries = dict[str, tuple[yaml.Node, str]]  # key: its value, and the file and line that it stands on


@dataclass(frozen=True)
class Auto:
    """The value that suits the data, times a factor."""

    factor: float = 1.0

    def resolve(self, value: float, rule: Setting) -> float:
        scaled = np.clip(value * self.factor, rule.low, rule.high)
        return round(scaled) if isinstance(rule.default, int) else float(f"{scaled:.3g}")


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

    def fitted(self, automatic: Mapping[str, float]) -> Self:
        """With numbers in place of `auto`, which is also what an automatic setting is when left out."""
        rules = applicable_settings({})
        domains = dict.fromkeys(AUTOMATIC, (Auto(),)) | dict(self.domains)
        for name, domain in domains.items():
            if not isinstance(domain, Range):
                values = (v.resolve(automatic[name], rules[name]) if isinstance(v, Auto) else v for v in domain)
                domains[name] = tuple(dict.fromkeys(values))
        fitted = replace(self, domains=domains)
        for branch in fitted.branches():  # a search must not stumble on radii in the wrong order halfway through
            if branch["model"] == ("multiscale",):
                inner, outer = (_ends(branch[name]) for name in ("inner_radius", "outer_radius"))
                Multiscale(inner_radius=max(inner), outer_radius=min(outer))
        return fitted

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

    def models(self) -> list[type[Architecture]]:
        names = self.domains.get("model", (CHOICES["model"].default,))
        assert not isinstance(names, Range)
        return [MODELS[str(name)] for name in names]

    def varied(self) -> list[str]:
        """The settings that tell this space's trials apart."""
        return [name for name, domain in self.domains.items() if isinstance(domain, Range) or len(domain) > 1]

    def size(self) -> float:
        """How many different trials there are. Until it is fitted, some may yet turn out the same."""
        if self.search == "nearby":
            first, *others = self.branches()
            return 1 + len(others) + sum(len(domain) - 1 for domain in first.values() if not isinstance(domain, Range))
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


def _ends(domain: Domain) -> tuple[Any, ...]:
    return (domain.low, domain.high) if isinstance(domain, Range) else domain


def shipped_spaces() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def load_space(space: str | Path | Mapping[str, Any]) -> Space:
    """A shipped space by name, a YAML file, or a mapping with the same content. All its mistakes are raised at once."""
    if isinstance(space, Mapping):
        return _space("custom", _entries(yaml.safe_dump(dict(space), sort_keys=False), "the space"))
    given = local_path(space, "--space")
    path = given if is_there(given) and given.is_file() else SHIPPED / f"{space}.yaml"
    if not path.is_file():
        raise InputError(f"--space {space} is no file and no shipped space. {suggest(space, shipped_spaces())}")
    return _space(path.stem, _entries(path.read_bytes(), str(space)))


def space_text(values: Mapping[str, Value], comment: str) -> str:
    """A space of exactly one trial."""
    return f"# {comment}\n{yaml.safe_dump(dict(values), sort_keys=False)}"


def _entries(text: str | bytes, origin: str) -> Entries:
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        line = f", line {mark.line + 1}," if mark else ""
        raise InputError(f"{origin}{line} is not valid YAML: {getattr(error, 'problem', error)}.") from None
    if not isinstance(root, yaml.MappingNode):
        raise InputError(f"{origin} must hold lines like 'k: [12, 24]'.")
    entries: Entries = {}
    for key, node in root.value:
        name = key.value if isinstance(key, yaml.ScalarNode) else "?"
        place = f"{origin}, line {key.start_mark.line + 1}"
        if name in entries:
            raise InputError(f"{place}: {name} is given twice. Put its values into one list.")
        entries[name] = node, place
    return entries


def _space(name: str, entries: Entries) -> Space:
    problems: list[str] = []

    def checked(key: str, read: Callable[..., Any], *arguments: Any) -> Any:
        node, place = entries[key]
        try:
            return read(key, node, *arguments)
        except InputError as error:
            problems.append(f"{place}: {error}")

    parents = Setting("quick", "", choices=tuple(shipped_spaces()))
    parent = checked("extends", _value, parents) if "extends" in entries else None
    space = replace(load_space(SHIPPED / f"{parent}.yaml") if parent else Space(name, {}), name=name)
    own = {key: checked(key, _value, rule) for key, rule in declared(Space).items() if key in entries}
    named = {choice: checked(choice, _domain, rule) for choice, rule in CHOICES.items() if choice in entries}
    rules = _rules(named)
    known = [*rules, *declared(Space), "extends"]
    problems += [
        f"{at}: unknown key '{key}'. {suggest(key, known)}" for key, (_, at) in entries.items() if key not in known
    ]
    domains = {key: checked(key, _domain, rules[key]) for key in entries if key in rules and key not in named}
    domains = named | domains
    raise_problems(f"The space {name} cannot be used", problems)

    space = replace(space, domains={**space.domains, **domains}, **own)
    used = {key for branch in space.branches() for key in branch}
    problems += [f"{entries[key][1]}: {_unused(key)}" for key in domains if key not in used]
    ranges = [key for key in used if isinstance(space.domains.get(key), Range)]
    if ranges:
        if own.get("search", "tpe") != "tpe":
            problems.append(f"{entries['search'][1]}: {ranges[0]} is a range, which only 'search: tpe' can search.")
        space = replace(space, search="tpe")
    raise_problems(f"The space {name} cannot be used", problems)
    return space


def _rules(named: Mapping[str, tuple[str, ...] | None]) -> dict[str, Setting]:
    """The settings of our own clusterings and models, and of those plug-ins that the space names."""
    rules: dict[str, Setting] = {}
    for choice, options in OPTIONS.items():
        for option in options.built_in:
            rules |= applicable_settings({choice: option})
    for choice, names in named.items():
        for option in names or ():
            applicable_settings({choice: option})  # refuses a name that is taken
            rules |= declared(OPTIONS[choice][option])
    return rules


def _unused(key: str) -> str:
    needs = []
    for choice, options in OPTIONS.items():
        needs += [f"'{choice}: {name}'" for name, owner in options.loaded.items() if key in declared(owner)]
    return f"{key} would have no effect. It needs {' or '.join(needs)}."


def _domain(key: str, node: yaml.Node, rule: Setting) -> Domain:
    if not isinstance(node, yaml.MappingNode):
        items = node.value if isinstance(node, yaml.SequenceNode) else [node]
        if not items:
            raise InputError(f"{key} has an empty list. Give it a value.")
        return tuple(dict.fromkeys(_auto(key, item) or _value(key, item, rule) for item in items))
    if isinstance(rule.default, str | bool):
        raise InputError(f"{key} is no number, so it takes a list and not a range.")
    parts = {str(name.value): value for name, value in node.value}
    for name in parts.keys() - {"low", "high", "log"}:
        raise InputError(f"a range has no '{name}'. {suggest(name, ['low', 'high', 'log'])}")
    if not parts.keys() >= {"low", "high"}:
        raise InputError(f"{key} needs both ends, as in {{low: 8, high: 24}}.")
    low, high = (_value(key, parts[end], rule) for end in ("low", "high"))
    log = "log" in parts and _value("log", parts["log"], Setting(False, ""))
    if not low < high or (log and low <= 0):
        raise InputError(f"{key} needs low below high{', and above 0 for log' if log else ''}, not {low} to {high}.")
    return Range(low, high, log)


def _auto(key: str, node: yaml.Node) -> Auto | None:
    if key not in AUTOMATIC or not isinstance(node, yaml.ScalarNode):
        return None
    match = _AUTO.fullmatch(node.value)
    if not match:
        return None
    number = float(match["number"] or 1)
    return Auto(1 / number if match["operator"] == "/" else number)


def _value(key: str, node: yaml.Node, rule: Setting) -> Any:
    if not isinstance(node, yaml.ScalarNode):
        raise InputError(f"{key} must be {rule.allowed} here, not a list or a range.")
    if ", " in node.value:
        raise InputError(f"{key} needs brackets around several values: [{node.value}].")
    # YAML's own rules would take 1e-3 for text and 012 for ten.
    value: object = yaml.SafeLoader.bool_values.get(node.value.lower(), node.value)
    with suppress(ValueError):
        value = float(node.value)
        value = int(node.value)
    return rule.check(key, value)

"""Search spaces as YAML files. Only plain values are read, so a file can run nothing."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import yaml

from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.phrases import suggest
from clusternet_ray.settings import Setting, Value, declared
from clusternet_ray.storage import local_path
from clusternet_ray.study.search.space import Auto, Domain, Range, Space
from clusternet_ray.training.automatic import AUTOMATIC
from clusternet_ray.training.recipe import OPTIONS, applicable_settings

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the spaces inside the package, a checkout beside it.
SHIPPED = next(path for path in (_PACKAGE / "search_spaces", _PACKAGE.parent / "search_spaces") if path.is_dir())
_AUTO = re.compile(r"auto(?:\s*(?P<operator>[*/])\s*(?P<number>\d*\.?\d*[1-9]\d*\.?\d*))?")

Entries = dict[str, tuple[yaml.Node, str]]  # key: its value, and the file and line that it stands on


def shipped_spaces() -> list[str]:
    return sorted(path.stem for path in SHIPPED.glob("*.yaml"))


def load_space(space: str | Path | Mapping[str, Any]) -> Space:
    """A shipped space by name, a YAML file, or a mapping with the same content. All its mistakes are raised at once."""
    if isinstance(space, Mapping):
        return _space("custom", _entries(yaml.safe_dump(dict(space), sort_keys=False), "the space"))
    given = local_path(space, "--space")
    path = given if given.is_file() else SHIPPED / f"{space}.yaml"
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
        line = f", line {mark.line + 1}," if (mark := getattr(error, "problem_mark", None)) else ""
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
    rules: dict[str, list[Setting]] = {}
    for choice, options in OPTIONS.items():
        for option in options:
            for key, rule in applicable_settings({choice: option}).items():
                rules.setdefault(key, []).append(rule)
    known = [*rules, *declared(Space), "extends"]
    problems += [
        f"{at}: unknown key '{key}'. {suggest(key, known)}" for key, (_, at) in entries.items() if key not in known
    ]
    domains = {key: checked(key, _domain, rules[key][0]) for key in entries if key in rules}
    raise_problems(f"The space {name} cannot be used", problems)

    space = replace(space, domains={**space.domains, **domains}, **own)
    used = {key for branch in space.branches() for key in branch}
    problems += [f"{entries[key][1]}: {_unused(key)}" for key in domains if key not in used]
    if ranges := [key for key in used if isinstance(space.domains.get(key), Range)]:
        if own.get("search", "tpe") != "tpe":
            problems.append(f"{entries['search'][1]}: {ranges[0]} is a range, which only 'search: tpe' can search.")
        space = replace(space, search="tpe")
    raise_problems(f"The space {name} cannot be used", problems)
    return space


def _unused(key: str) -> str:
    needs = [
        f"'{c}: {name}'" for c, options in OPTIONS.items() for name, cls in options.items() if key in declared(cls)
    ]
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
    match = _AUTO.fullmatch(node.value) if key in AUTOMATIC and isinstance(node, yaml.ScalarNode) else None
    return match and Auto(float(match["number"] or 1) ** (-1 if match["operator"] == "/" else 1))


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

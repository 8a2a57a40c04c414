"""Clusterings, models and readers by name: our own, and those that installed packages add through entry points."""

from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any

from clusternet_ray.errors import InputError
from clusternet_ray.messages import suggest

_in_use: dict[tuple[str, str], EntryPoint] = {}  # by kind and name


class Registry[T](Mapping[str, T]):
    """Asking for a name imports that one plug-in. So a stored model can cause no other import.

    A plug-in cannot replace one of our own, whose names stored models rely on.
    """

    def __init__(self, kind: str, built_in: Mapping[str, T], interface: type = object) -> None:
        self.kind, self.built_in, self.interface = kind, built_in, interface
        self.loaded = dict(built_in)

    @property
    def plugins(self) -> list[str]:
        """The names that installed packages add. Listing them imports none."""
        return sorted(name for name in installed(self.kind) if name not in self.built_in)

    def __getitem__(self, name: str) -> T:
        if name not in self.loaded:
            self.loaded[name] = self._load(name)
        return self.loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.built_in, *self.plugins])

    def __len__(self) -> int:
        return len(self.built_in) + len(self.plugins)

    def __contains__(self, name: object) -> bool:
        return name in self.built_in or name in installed(self.kind)

    def name_of(self, value: T) -> str:
        return next(name for name, own in self.loaded.items() if own is value)

    def _load(self, name: str) -> T:
        if name not in self:
            raise InputError(
                f"{self.kind} cannot be {name!r}. {suggest(name, list(self))} "
                "If that is a plug-in, install its package on this machine."
            )
        entry = installed(self.kind)[name]
        try:
            value = entry.load()
        except Exception as error:
            raise self._broken(name, f"does not load ({error!r})") from error
        own_class = value if isinstance(value, type) else type(value)
        if not issubclass(own_class, self.interface):
            raise self._broken(name, f"{entry.value} is no {self.interface.__name__}")
        if not is_dataclass(own_class):
            raise self._broken(name, f"{entry.value} is no dataclass")
        _in_use[self.kind, name] = entry
        return value

    def _broken(self, name: str, fault: str) -> InputError:
        package = installed(self.kind)[name].dist
        advice = f"Repair or uninstall the package {package.name}." if package else "Repair or uninstall it."
        return InputError(f"The {self.kind} plug-in {name!r} is installed, but {fault}. {advice}")


@cache
def installed(kind: str) -> dict[str, EntryPoint]:
    """The entry points of the group `clusternet_ray.clusterings`, `.models` or `.readers`, by name."""
    return {entry.name: entry for entry in _entry_points().select(group=f"clusternet_ray.{kind}s")}


@cache
def _entry_points() -> Any:
    """One pass over the installed packages serves all three groups."""
    return entry_points()  # its type depends on Python's version


def in_use() -> tuple[tuple[str, str], ...]:
    """The kind and name of each plug-in that this process has loaded."""
    return tuple(_in_use)


def package_of(kind: str, name: str) -> dict[str, str]:
    """The version of the package that brings a plug-in, by its name. Empty for one of our own."""
    entry = _in_use.get((kind, name))
    return {entry.dist.name: entry.dist.version} if entry and entry.dist else {}

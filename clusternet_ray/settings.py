"""Declare a setting once, with its type, range and help. Spaces, validation, MLflow and the docs derive from it."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any

from clusternet_ray.errors import InputError
from clusternet_ray.messages import suggest

Value = bool | int | float | str
Values = dict[str, Value]

LENGTH = "length"  # the unit of a setting that is given in the data's own


@dataclasses.dataclass(frozen=True)
class Setting:
    """A setting's type is that of its default."""

    default: Value
    help: str
    low: float = -math.inf
    high: float = math.inf
    choices: tuple[str, ...] = ()
    unit: str = ""  # LENGTH, or words such as "clusters per sample"

    @property
    def allowed(self) -> str:
        if self.choices:
            return " or ".join(self.choices)
        if isinstance(self.default, bool):
            return "true or false"
        kind = "a whole number" if isinstance(self.default, int) else "a number"
        return f"{kind} from {self.low:g} to {self.high:g}"

    def check(self, name: str, value: object) -> Value:
        """The value in this setting's own type."""
        if self.choices:
            if isinstance(value, str) and value in self.choices:
                return value
            raise InputError(f"{name} cannot be {value!r}. {suggest(value, self.choices)}")
        if isinstance(self.default, bool):
            if isinstance(value, bool):
                return value
        elif isinstance(value, int | float) and not isinstance(value, bool) and self.low <= value <= self.high:
            typed = type(self.default)(value)
            if typed == value:
                return typed
        raise InputError(f"{name} must be {self.allowed}, not {value!r}.")


def setting[T](
    default: T, help: str, low: float = -math.inf, high: float = math.inf, choices: tuple[str, ...] = (), unit: str = ""
) -> T:
    """A dataclass field that users can set and search."""
    assert isinstance(default, Value)
    return dataclasses.field(default=default, metadata={"setting": Setting(default, help, low, high, choices, unit)})


def declared(owner: Any) -> dict[str, Setting]:
    """The settings of a dataclass or of its instance."""
    return {field.name: field.metadata["setting"] for field in dataclasses.fields(owner) if field.metadata}


def from_values[T](owner: type[T], values: Mapping[str, object], **parts: object) -> T:
    """Build a dataclass from those of the values that it declares, checked."""
    own = {name: rule.check(name, values[name]) for name, rule in declared(owner).items() if name in values}
    return owner(**own, **parts)


def values_of(instance: object) -> Values:
    return {name: getattr(instance, name) for name in declared(instance)}


def written(value: Value) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)

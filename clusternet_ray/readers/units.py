"""The units of a table's lengths, from its headers, its metadata and the user's options."""

import math

from clusternet_ray.errors import InputError
from clusternet_ray.readers.columns import NM_PER_UNIT, parse_header
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.table import Table


class Units:
    """The unit that a table's samples get, which follows from its x column, and each column's factor to it."""

    def __init__(self, table: Table, x: str, options: ReadOptions) -> None:
        self._table, self._options = table, options
        self._pixel = table.pixel_size or ((options.pixel_size,) * 2 if options.pixel_size else None)
        self._of_x = self._stated(x, axis=0)
        self.unit = "nm" if self._nm_per(self._of_x, axis=0) else self._of_x
        self.notes: list[str] = []

        if self._of_x is None and options.pixel_size:
            raise InputError(
                "gives no unit, so it is not known whether --pixel-size applies. "
                "Add --unit px if it is in pixels, or else --unit nm or --unit um."
            )
        if self.unit == "px" and table.missing_side_file:
            lack = f"is in camera pixels, and {table.missing_side_file}"
            if options.unit != "px":
                raise InputError(f"{lack}. Restore it, give --pixel-size, or stay in pixels with --unit px.")
            self.notes.append(lack)
        if options.pixel_size and self._pixel and not math.isclose(options.pixel_size, self._pixel[0]):
            self.notes.append(f"gives its own pixel size, {self._pixel[0]:g} nm, which is used instead of --pixel-size")
        if options.unit and options.unit != self._of_x:
            self.notes.append(f"states its own unit ({self._of_x}, read as {self.unit}), so --unit does not apply")

    def factor(self, header: str, axis: int) -> float:
        """From a column of lengths along this axis to the samples' unit."""
        unit = self._stated(header, axis)
        factor = self._nm_per(unit, axis)
        if self.unit == "nm" and factor:
            return factor
        if unit == self.unit:
            return 1.0
        if unit and self.unit:
            advice = "Give --pixel-size"
        elif self.unit is None:
            advice = "Give --unit"
        else:
            advice = "Give --z-unit" if axis == 2 else "Add the unit to that header, like [nm]"
        if axis == 2:
            advice += ", or drop z with --flatten"
        raise InputError(
            f"has x in {self._of_x or 'no stated unit'} and {header!r} in {unit or 'no stated unit'}. {advice}."
        )

    def idle_options(self, z: str | None) -> dict[str, str]:
        """The options about units that neither apply to this table nor agree with it, and why."""
        options, idle = self._options, {}
        if options.unit not in (None, self._of_x, self.unit):
            idle["unit"] = f"states that it is in {self._of_x}"
        if options.z_unit and z is None:
            idle["z_unit"] = "is read without z"
        elif options.z_unit and z and options.z_unit not in (self._stated(z, axis=2), self.unit):
            idle["z_unit"] = f"states that its z is in {self._stated(z, axis=2)}"
        if options.pixel_size and self._pixel:
            units = {self._of_x, z and self._stated(z, axis=2), *(parse_header(h)[1] for h in self._table.headers)}
            if not math.isclose(options.pixel_size, self._pixel[0], rel_tol=1e-6):
                idle["pixel_size"] = f"gives its own pixel size, {self._pixel[0]:g} nm"
            elif "px" not in units and not self._table.pixel_size:
                idle["pixel_size"] = f"is in {self._of_x}, not in pixels"
        return idle

    def _stated(self, header: str, axis: int) -> str | None:
        dialect, options = self._table.dialect, self._options
        _, own = parse_header(header)
        if own:
            return own
        if axis < 2:
            return dialect.unit or options.unit
        # Programs that give x and y in pixels mostly give z in nm, but not all do.
        lateral = dialect.unit or options.unit
        return dialect.z_unit or options.z_unit or (lateral if lateral != "px" else None)

    def _nm_per(self, unit: str | None, axis: int) -> float | None:
        if unit == "px":
            return self._pixel[axis % len(self._pixel)] if self._pixel else None
        return NM_PER_UNIT.get(unit or "")

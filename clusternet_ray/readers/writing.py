"""Samples as a folder that every command accepts as DATA, and that reads back as it was written."""

import json
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from clusternet_ray.errors import InputError
from clusternet_ray.readers.reading import with_true_history
from clusternet_ray.samples import Sample, look_alikes
from clusternet_ray.storage import claim_folder, local_path, replacing, write_table

MANIFEST = "manifest.csv"
# Names each file before it is written, so that even an interrupted run can be cleared away later.
LEDGER = ".clusternet-written"
_FIT_FOR_A_FILE = re.compile(r"[A-Za-z0-9]([A-Za-z0-9_ .#+-]{0,100}[A-Za-z0-9_+-])?")


def write_samples(samples: Iterable[Sample], out: Path | str) -> int:
    """Write a parquet file per sample and a manifest, in place of any that it wrote before. Returns their number."""
    out = local_path(out, "--out")
    claim_folder(out, "simulation")
    _remove_earlier(out)
    rows, taken = [], set[str]()
    label_numbers: dict[str, int] = {}
    with (out / LEDGER).open("w", buffering=1, encoding="utf-8") as ledger:
        for sample in samples:
            if not sample.name:
                raise InputError("A sample has no name. Give each its own.")
            path = out / f"{_file_stem(sample.name, taken)}.parquet"
            if path.exists():
                raise InputError(f"{path} already exists. Choose a new --out.")
            print(path.name, file=ledger)
            metadata = _metadata(sample)
            if sample.label is not None:
                metadata["gt_label"] = str(label_numbers.setdefault(sample.label, len(label_numbers)))
                metadata["gt_label_map"] = json.dumps(dict(enumerate(label_numbers)))
            with replacing(path) as partial:
                pq.write_table(pa.table(_columns(sample), metadata=metadata), partial, use_dictionary=["channel"])
            rows.append(_row(sample, path.name))
    _write_manifest(out / MANIFEST, rows)
    return len(rows)


def write_fields(fields: Iterable[tuple[Sample, list[np.ndarray]]], out: Path | str) -> int:
    """Write each field of view, and beside it the (corners, 2) polygons of its cells as Fiji saves them."""
    import roifile  # slow to import

    outlines: dict[str, list[np.ndarray]] = {}

    def samples() -> Iterator[Sample]:
        for field, polygons in fields:
            outlines[field.name] = polygons
            yield field

    count, out = write_samples(samples(), out), local_path(out, "--out")
    with (out / LEDGER).open("a", buffering=1, encoding="utf-8") as ledger:
        for name, polygons in outlines.items():
            rois = [roifile.ImagejRoi.frompoints(own, name=f"cell {n}") for n, own in enumerate(polygons, 1)]
            for roi in rois:
                roi.roitype = roifile.ROI_TYPE.POLYGON
            print(f"{name}_RoiSet.zip", file=ledger)
            roifile.roiwrite(out / f"{name}_RoiSet.zip", rois, mode="x")
    return count


def _file_stem(name: str, taken: set[str]) -> str:
    """The name itself where every file system can hold it. Some do not tell upper from lower case."""
    base = name
    if not _FIT_FOR_A_FILE.fullmatch(name):
        base = re.sub("[^A-Za-z0-9]+", "_", name)[:100].strip("_") or "sample"
    stem = base
    while stem.lower() in taken:
        stem = f"{base}_{len(taken)}" if stem == base else f"{stem}_"
    taken.add(stem.lower())
    return stem


def _metadata(sample: Sample) -> dict[str, str]:
    settled = {
        "channel_names": sample.channel_names,
        "file_scale": [float(factor) for factor in sample.file_scale],
        "options": dict(with_true_history(sample).history.options),
        "localizations": sample.history.localizations,
        "cut_from": sample.history.cut_from,
        **({"imaging": dict(sample.history.imaging)} if sample.history.imaging else {}),
        **({"outline": sample.outline.hex()} if sample.outline else {}),
    }
    return {"simulated": "true" if sample.simulated else "false", "clusternet": json.dumps(settled)}


def _row(sample: Sample, file: str) -> dict[str, Any]:
    """Reading a manifest tidies its cells, so text that this would change goes under `as_written` instead."""
    row: dict[str, Any] = {"file": file, "split": "reserved" if sample.reserved else None}
    exact: dict[str, str | None] = {"name": sample.name}
    for column, text in (("label", sample.label), ("group", sample.group), ("batch", sample.batch)):
        if text is None or _is_tidy(text):
            row[column] = text
        else:
            row[column], exact[column] = None, text
    if sample.doubt:
        exact |= {"doubt": sample.doubt, "doubted_group": sample.group}
    return row | {"as_written": exact}


def _is_tidy(text: str) -> bool:
    return bool(text) and text.isprintable() and text == unicodedata.normalize("NFC", text).strip()


def _write_manifest(path: Path, rows: list[dict[str, Any]]) -> None:
    header = ["file", "label", *(column for column in ("group", "batch", "split") if any(row[column] for row in rows))]
    stems = [row["file"].removesuffix(".parquet") for row in rows]
    is_plain = (
        [row["as_written"] for row in rows] == [{"name": stem} for stem in sorted(stems)]
        and stems == sorted(stems)
        and len({row["group"] is None for row in rows}) < 2
        and not any(look_alikes([row[column] for row in rows], True) for column in ("label", "group", "batch"))
    )
    if not is_plain:
        header.append("as_written")
        rows = [row | {"as_written": json.dumps(row["as_written"])} for row in rows]
    write_table(path, header, ([row[column] for column in header] for row in rows))


def _remove_earlier(out: Path) -> None:
    if (out / LEDGER).exists():
        ours = {MANIFEST, *(out / LEDGER).read_text(encoding="utf-8").splitlines()}
        for path in out.iterdir():
            if path.name in ours:
                path.unlink()


def _columns(sample: Sample) -> dict[str, np.ndarray]:
    unit = f" [{sample.unit}]" if sample.unit else ""
    columns = {axis + unit: values for axis, values in zip("xyz", sample.points.T, strict=False)}
    if sample.channels is not None:
        columns["channel"] = np.array(sample.channel_names, dtype=object)[sample.channels]
    return columns

"""Measure reading: CPU time and memory for large files, and time per file for many small ones.

python scripts/benchmarks reading [--rows 1000000 10000000] [--files 22047]
"""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq

from clusternet_ray.readers.discovery import find_sources
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.readers.reading import read_source
from clusternet_ray.samples import Source

CASES = {
    "parquet": ("field.parquet", ReadOptions()),
    "ThunderSTORM CSV": ("field.csv", ReadOptions()),
    "Picasso HDF5": ("field.hdf5", ReadOptions(pixel_size=130)),
    "parquet, filtered and tiled": ("field.parquet", ReadOptions(filters=("photons<=30000",), tile=2000)),
    "parquet, blinks merged": ("field.parquet", ReadOptions(merge_blinks=True)),
}


def write_field(folder: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    highest = {"x [nm]": 5e4, "y [nm]": 8e4, "sigma [nm]": 250, "intensity [photon]": 4e4, "uncertainty [nm]": 40}
    columns = {name: random.random(rows, np.float32) * high for name, high in highest.items()}
    table = pl.DataFrame({"frame": np.arange(rows) // 200, **columns})
    table.write_parquet(folder / "field.parquet")
    table.write_csv(folder / "field.csv", float_precision=4)
    picasso = ("frame", "x", "y", "sx", "photons", "lpx")
    with h5py.File(folder / "field.hdf5", "w") as file:
        file["locs"] = table.rename(dict(zip(table.columns, picasso, strict=True))).to_numpy(structured=True)


def measure(path: Path, options: ReadOptions) -> tuple[float, float]:
    """CPU seconds, and the process's peak memory in MB."""
    start = time.process_time()
    row = read_source(Source(path, "field"), options)[0]
    if row.unreadable:
        raise SystemExit(row.missing)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, peak / (1e6 if sys.platform == "darwin" else 1e3)


def in_fresh_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def small_files(folder: Path, count: int) -> None:
    random = np.random.default_rng(0)
    metadata = {"gt_label": "0", "gt_label_map": json.dumps({0: "one"})}
    columns = {name: random.random(500, np.float32) for name in ("x", "y", "sigma")} | {"channel": np.zeros(500, int)}
    pq.write_table(pa.table(columns, metadata=metadata), folder / "0.parquet")
    for number in range(1, count):
        (folder / f"{number}.parquet").write_bytes((folder / "0.parquet").read_bytes())
    sources = find_sources(folder, ReadOptions())[0]
    steps = {
        "find_sources": lambda: find_sources(folder, ReadOptions()),
        "read_source": lambda: sum(len(read_source(source)) for source in sources),
        "pyarrow's read_table, for comparison": lambda: sum(len(pq.read_table(source.path)) for source in sources),
    }
    for name, step in steps.items():
        start = time.process_time()
        step()
        print(f"{count:,} files of 500 rows, {name}: {(time.process_time() - start) / count * 1e3:.3f} ms per file")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="*", default=[1_000_000, 10_000_000])
    parser.add_argument("--files", type=int, default=22_047)
    arguments = parser.parse_args()
    for rows in arguments.rows:
        with tempfile.TemporaryDirectory() as folder:
            in_fresh_process(write_field, Path(folder), rows)
            for name, (file, options) in CASES.items():
                seconds, megabytes = in_fresh_process(measure, Path(folder) / file, options)
                print(f"{rows:,} rows, {name}: {seconds:.2f} s of CPU, {megabytes:,.0f} MB at peak", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        small_files(Path(folder), arguments.files)


if __name__ == "__main__":
    main()

"""The plain script's graphs and nothing else: plain_graphs.py DATA K WORKERS."""

import sys
from functools import partial
from pathlib import Path

import plain_script

if __name__ == "__main__":
    data, k, workers = sys.argv[1:]
    with plain_script.parallel_map(int(workers)) as spread:
        print(len(list(spread(partial(plain_script.graph_from_file, k=int(k)), sorted(Path(data).glob("*.parquet"))))))

"""Prediction as the plain script would do it: plain_predict.py DATA OUT.csv WORKERS. Its weights are untrained."""

import csv
import sys
from pathlib import Path

import plain_script

if __name__ == "__main__":
    files = sorted(Path(sys.argv[1]).glob("*.parquet"))
    with plain_script.parallel_map(int(sys.argv[3])) as spread:
        graphs = list(spread(plain_script.graph_from_file, files))
    probabilities = plain_script.predict(plain_script.ClusterNet(7), graphs)
    with Path(sys.argv[2]).open("w", newline="") as out:
        csv.writer(out).writerows([file.stem, *row] for file, row in zip(files, probabilities.tolist(), strict=True))

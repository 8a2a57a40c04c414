"""The paper's recipe as a competent user would write it, on scikit-learn, SciPy and stock PyG.

This is the baseline for benchmarks and the reference for tests, so it imports nothing from clusternet_ray.

    python scripts/benchmarks plain DATA [--k 12] [--batch-size 128] [--epochs 100] [--seed 0] [--workers 1]
"""

import argparse
import copy
import csv
import json
import multiprocessing.reduction
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow.parquet as pq
import torch
from scipy.spatial import ConvexHull, QhullError, cKDTree
from sklearn.cluster import DBSCAN, KMeans
from sklearn.metrics import balanced_accuracy_score, roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold
from threadpoolctl import threadpool_limits
from torch import Tensor, nn
from torch.utils.data import WeightedRandomSampler
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import MLP, InstanceNorm, PointTransformerConv, global_max_pool

FOLDS = 5
NEIGHBOURS = 5
FEATURES = 8
SMALLEST_CLUSTER = 3
FWHM_PER_SIGMA = 2.35


def list_samples(data: Path) -> tuple[list[Path], list[str], list[str] | None]:
    """Files, labels and groups of a manifest, or of a folder of labelled parquet files."""
    manifest = data / "manifest.csv" if data.is_dir() else data
    if not manifest.exists():
        files = sorted(data.glob("*.parquet"))
        return files, [read_label(file) for file in files], None
    with manifest.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    groups = [row["group"] for row in rows] if "group" in rows[0] else None
    return [manifest.parent / row["file"] for row in rows], [row["label"] for row in rows], groups


def read_label(path: Path) -> str:
    metadata = pq.read_schema(path).metadata
    return json.loads(metadata[b"gt_label_map"])[metadata[b"gt_label"].decode()]


def read_points(path: Path) -> np.ndarray:
    with pq.ParquetFile(path) as file:
        columns = ["x", "y"] if "x" in file.schema.names else ["x [nm]", "y [nm]"]
        table = file.read(columns, use_threads=False)
    return np.column_stack([table[column].to_numpy() for column in columns]).astype(np.float64)


def cluster_labels(
    points: np.ndarray, k: int = 12, eps: float | None = None, min_points: int = 5, seed: int = 0
) -> np.ndarray:
    """DBSCAN if `eps` is given, otherwise k-means. Noise is -1."""
    if eps is not None:
        return DBSCAN(eps, min_samples=min_points).fit_predict(points)
    return KMeans(min(k, len(points)), n_init=1, random_state=seed).fit(points).labels_


def cluster_features(points: np.ndarray) -> list[float]:
    """Count, squared radius of gyration, perimeter, linearity, planarity, length, area and density."""
    count = len(points)
    centred = points - points.mean(0)
    variances = np.linalg.eigvalsh(centred.T @ centred / (count - 1)).clip(0)
    minor, major = np.sqrt(variances)
    try:
        perimeter = ConvexHull(centred).area  # in two dimensions, SciPy's "area" is the perimeter
    except QhullError:
        perimeter = 2 * np.linalg.norm(np.ptp(centred, axis=0))
    planarity = minor / major if major else 1.0
    area = FWHM_PER_SIGMA**2 * major * minor
    density = count / area if planarity > 1e-6 and area else 0.0
    gyration = variances.sum() * (count - 1) / count
    return [count, gyration, perimeter, 1 - planarity, planarity, FWHM_PER_SIGMA * major, area, density]


def build_graph(points: np.ndarray, labels: np.ndarray) -> Data:
    """Unscaled features `x`, normalised centres `pos` and `edge_index`, with clusters in the order of their labels."""
    by_label = np.split(points[np.argsort(labels, kind="stable")], np.cumsum(np.bincount(labels + 1))[:-1])
    clusters = [cluster for cluster in by_label[1:] if len(cluster) >= SMALLEST_CLUSTER]
    if not clusters:
        raise ValueError(f"No cluster has {SMALLEST_CLUSTER} localizations or more.")
    count = len(clusters)
    centres = np.array([cluster.mean(0) for cluster in clusters])
    nearest = cKDTree(centres).query(centres, min(NEIGHBOURS + 1, count))[1].reshape(count, -1)
    own = np.arange(count)[:, None]
    edges = np.divmod(np.union1d(own * count + nearest, nearest * count + own), count)
    clustered = np.concatenate(clusters)
    positions = 2 * (centres - clustered.min(0)) / (np.ptp(clustered, axis=0).max() or 1.0) - 1
    return Data(
        x=torch.tensor([cluster_features(cluster) for cluster in clusters], dtype=torch.float32),
        pos=torch.tensor(positions, dtype=torch.float32),
        edge_index=torch.from_numpy(np.stack(edges)),
    )


def graph_from_file(path: Path, k: int = 12, seed: int = 0) -> Data:
    points = read_points(path)
    return build_graph(points, cluster_labels(points, k, seed=seed))


def point_transformer(inputs: int, outputs: int, hidden: int, aggr: str, dimensions: int) -> PointTransformerConv:
    return PointTransformerConv(
        inputs,
        outputs,
        pos_nn=MLP([dimensions, hidden, outputs], plain_last=False),
        attn_nn=MLP([outputs, hidden, outputs], plain_last=False),
        add_self_loops=False,  # the graphs have them already
        aggr=aggr,
    )


class ClusterNet(nn.Module):
    """Log-probabilities of graphs. Features are min-max scaled by `low` and `span`, which `fit_fold` sets."""

    def __init__(self, classes: int, dimensions: int = 2) -> None:
        super().__init__()
        widths = (FEATURES, 16, 24, 32, 40)
        self.convs = nn.ModuleList(point_transformer(*pair, 32, "add", dimensions) for pair in pairwise(widths))
        self.head = nn.Linear(widths[-1], classes)
        self.register_buffer("low", torch.zeros(FEATURES))
        self.register_buffer("span", torch.ones(FEATURES))

    def forward(self, x: Tensor, pos: Tensor, edge_index: Tensor, batch: Tensor, graphs: int | None = None) -> Tensor:
        x = ((x - self.low) / self.span).clamp(0, 1)
        for conv in self.convs:
            x = conv(x, pos, edge_index)
        return self.head(global_max_pool(x, batch, graphs)).log_softmax(-1)


class Level(NamedTuple):
    """One of LocNet's three levels. The first has neither `kept` nor `nearest`."""

    pos: Tensor  # (points, dimensions)
    edge_index: Tensor  # (2, edges), source then target: the five nearest in the cluster, and the point itself
    kept: Tensor | None = None  # (points,), indices into the finer level
    nearest: Tensor | None = None  # (points, 6), indices into the finer level; small clusters repeat some


class TransformerBlock(nn.Module):
    def __init__(self, width: int, dimensions: int) -> None:
        super().__init__()
        self.before = nn.Linear(width, width)
        self.conv = point_transformer(width, width, 64, "max", dimensions)
        self.after = nn.Linear(width, width)

    def forward(self, x: Tensor, level: Level) -> Tensor:
        return self.after(self.conv(self.before(x).relu(), level.pos, level.edge_index)).relu()


class TransitionDown(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)
        self.norm = InstanceNorm(outputs)

    def forward(self, x: Tensor, cluster_of_point: Tensor, clusters: int, nearest: Tensor) -> Tensor:
        x = self.norm(self.linear(x), cluster_of_point, clusters).relu()
        return x.index_select(0, nearest.flatten()).unflatten(0, nearest.shape).max(1).values


class LocNet(nn.Module):
    """Eight learned features per cluster, in (0, 1). Neighbourhoods are given, as PyG's knn and fps need pyg-lib."""

    def __init__(self, dimensions: int = 2) -> None:
        super().__init__()
        widths = (16, 32, 64)
        self.start = nn.Parameter(torch.randn(widths[0]))
        self.blocks = nn.ModuleList(TransformerBlock(width, dimensions) for width in widths)
        self.downs = nn.ModuleList(TransitionDown(*pair) for pair in pairwise(widths))
        self.head = MLP([widths[-1], 128, FEATURES], norm=None)

    def forward(self, levels: Sequence[Level], cluster_of_point: Tensor) -> Tensor:
        clusters = int(cluster_of_point.max()) + 1
        x = self.blocks[0](self.start.expand(len(cluster_of_point), -1), levels[0])
        for down, block, level in zip(self.downs, self.blocks[1:], levels[1:], strict=True):
            x = block(down(x, cluster_of_point, clusters, level.nearest), level)
            cluster_of_point = cluster_of_point[level.kept]
        return self.head(global_max_pool(x, cluster_of_point, clusters)).sigmoid()


def rotate(pos: Tensor, batch: Tensor, graphs: int) -> Tensor:
    """Turn each graph by its own random angle."""
    angles = 2 * torch.pi * torch.rand(graphs, device=pos.device)
    cos, sin = angles.cos()[batch], angles.sin()[batch]
    x, y = pos.unbind(1)
    return torch.stack([cos * x - sin * y, sin * x + cos * y], 1)


def make_optimizer(model: nn.Module) -> torch.optim.Optimizer:
    return torch.optim.Adam(model.parameters(), lr=1e-3, weight_decay=1e-4)


def train_step(model: ClusterNet, optimizer: torch.optim.Optimizer, batch: Batch) -> Tensor:
    """One update on a batch that has `y` and is on the model's device. Returns the loss."""
    optimizer.zero_grad()
    pos = rotate(batch.pos, batch.batch, batch.num_graphs)
    loss = nn.functional.nll_loss(model(batch.x, pos, batch.edge_index, batch.batch, batch.num_graphs), batch.y)
    loss.backward()
    optimizer.step()
    return loss.detach()


@torch.no_grad()
def log_probabilities(model: ClusterNet, batches: Iterable[Batch]) -> Tensor:
    model.eval()
    on_device = (batch.to(model.low.device) for batch in batches)
    return torch.cat([model(b.x, b.pos, b.edge_index, b.batch, b.num_graphs) for b in on_device])


def predict(model: ClusterNet, graphs: Sequence[Data], batch_size: int = 128) -> np.ndarray:
    """Probabilities, (graphs, classes)."""
    return log_probabilities(model, DataLoader(graphs, batch_size)).exp().cpu().numpy()


def fit_fold(
    train: Sequence[Data],
    validation: Sequence[Data],
    classes: int,
    epochs: int = 100,
    batch_size: int = 128,
    seed: int = 0,
    device: str = "cpu",
) -> ClusterNet:
    """Train on graphs that have `y`, and keep the epoch with the lowest class-balanced validation loss."""
    torch.manual_seed(seed)
    model = ClusterNet(classes)
    low, high = torch.cat([graph.x for graph in train]).aminmax(dim=0)
    model.low, model.span = low, torch.where(high > low, high - low, 1.0)
    optimizer = make_optimizer(model.to(device))

    train_y = torch.cat([graph.y for graph in train])
    loader = DataLoader(train, batch_size, sampler=WeightedRandomSampler(1 / train_y.bincount()[train_y], len(train)))
    validation_batches = [batch.to(device) for batch in DataLoader(validation, 128)]
    validation_y = torch.cat([batch.y for batch in validation_batches])
    class_weights = 1 / validation_y.bincount(minlength=classes).clamp(min=1)

    best_loss, best_state = float("inf"), model.state_dict()
    for _ in range(epochs):
        model.train()
        for batch in loader:
            train_step(model, optimizer, batch.to(device))
        loss = nn.functional.nll_loss(log_probabilities(model, validation_batches), validation_y, class_weights).item()
        if loss < best_loss:
            best_loss, best_state = loss, copy.deepcopy(model.state_dict())
    model.load_state_dict(best_state)
    return model.eval()


def split_fold(y: np.ndarray, groups: Sequence[str] | None, fold: int, seed: int = 0) -> list[np.ndarray]:
    """Indices for training (64%), validation (16%) and testing (20%)."""
    splitter = (StratifiedKFold if groups is None else StratifiedGroupKFold)(FOLDS, shuffle=True, random_state=seed)

    def hold_out(indices: np.ndarray) -> list[np.ndarray]:
        splits = splitter.split(indices, y[indices], None if groups is None else np.asarray(groups)[indices])
        return [indices[part] for part in list(splits)[fold]]

    rest, test = hold_out(np.arange(len(y)))
    return [*hold_out(rest), test]


def run_fold(
    fold: int,
    graphs: Sequence[Data],
    y: np.ndarray,
    groups: Sequence[str] | None,
    epochs: int,
    batch_size: int,
    seed: int,
    device: str,
) -> tuple[np.ndarray, np.ndarray]:
    """A fold's test indices, and the probabilities that its model gives them."""
    parts = split_fold(y, groups, fold, seed)
    train, validation, test = ([graphs[i].update({"y": torch.tensor([y[i]])}) for i in part] for part in parts)
    model = fit_fold(train, validation, int(y.max()) + 1, epochs, batch_size, seed * FOLDS + fold, device)
    return parts[-1], predict(model, test)


def cross_validate(
    graphs: Sequence[Data],
    labels: Sequence[str] | np.ndarray,
    groups: Sequence[str] | None = None,
    epochs: int = 100,
    batch_size: int = 128,
    seed: int = 0,
    device: str = "cpu",
    folds: Iterable[int] = range(FOLDS),
    map_folds: Callable[..., Iterable[Any]] = map,
) -> dict[str, float]:
    """Balanced accuracy and macro AUROC of the pooled test predictions. Sets `y` on the graphs."""
    y = np.unique(labels, return_inverse=True)[1]
    run = partial(
        run_fold, graphs=graphs, y=y, groups=groups, epochs=epochs, batch_size=batch_size, seed=seed, device=device
    )
    tested, probabilities = map(np.concatenate, zip(*map_folds(run, folds), strict=True))
    truth = y[tested]
    return {
        "balanced_accuracy": float(balanced_accuracy_score(truth, probabilities.argmax(1))),
        "auroc": float(np.mean([roc_auc_score(truth == c, probabilities[:, c]) for c in np.unique(truth)])),
    }


def use_one_thread() -> None:
    """The arrays are too small to gain from threads, so each worker takes one core."""
    torch.set_num_threads(1)
    threadpool_limits(1)


def start_worker() -> None:
    use_one_thread()
    send_tensors_by_value()


def send_tensors_by_value() -> None:
    """By default each tensor sent to another process holds a file open, which thousands of graphs cannot afford."""
    multiprocessing.reduction.register(Tensor, lambda tensor: (torch.from_numpy, (tensor.numpy(),)))


@contextmanager
def parallel_map(workers: int, device: str = "cpu") -> Iterator[Callable[..., Iterable[Any]]]:
    """A `map` over sequences that uses `workers` cores."""
    use_one_thread()
    if workers == 1:
        yield map
        return
    send_tensors_by_value()
    # A fork spares the workers their imports, but CUDA does not survive one.
    context = multiprocessing.get_context("fork" if device == "cpu" else "spawn")
    with ProcessPoolExecutor(workers, context, start_worker) as pool:
        yield lambda function, items: pool.map(function, items, chunksize=max(1, len(items) // (8 * workers)))


def main() -> None:
    parser = argparse.ArgumentParser(description="Cross-validate the paper's ClusterNet-HCF with stock libraries.")
    parser.add_argument("data", type=Path, help="a manifest, or a folder of labelled parquet files")
    for option, default in {"--k": 12, "--batch-size": 128, "--epochs": 100, "--seed": 0, "--workers": 1}.items():
        parser.add_argument(option, type=int, default=default)
    parser.add_argument("--device", default="cpu")
    args = parser.parse_args()

    started = time.perf_counter()
    files, labels, groups = list_samples(args.data)
    with parallel_map(args.workers, args.device) as spread:
        graphs = list(spread(partial(graph_from_file, k=args.k, seed=args.seed), files))
        built = time.perf_counter()
        scores = cross_validate(
            graphs, labels, groups, args.epochs, args.batch_size, args.seed, args.device, map_folds=spread
        )
    finished = time.perf_counter()
    seconds = {"graphs": built - started, "training": finished - built, "total": finished - started}
    print(json.dumps({"samples": len(files), **scores, "seconds": seconds}, indent=1))


if __name__ == "__main__":
    main()

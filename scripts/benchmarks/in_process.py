"""Single steps of the pipeline, on one core or one GPU, with data in memory."""

import gc
import resource
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
import plain_script
import torch
from measuring import alternate, compare, seconds
from reference_levels import reference_levels
from torch_geometric.data import Data
from validation import cross_validate, make_task, shipped_values, space_points

from clusternet_ray.graphs import build_graphs
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells, simulate_origami
from clusternet_ray.training.fit import fit_folds
from clusternet_ray.training.memory import gpu_bytes
from clusternet_ray.training.recipe import Recipe
from clusternet_ray.training.steps import Stepper

PAPER_SAMPLES = 22_047


def plain_graphs(samples: Sequence[Sample], **clustering: float) -> list[Data]:
    return [plain_script.build_graph(s.points, plain_script.cluster_labels(s.points, **clustering)) for s in samples]


def graphs() -> None:
    plain_script.use_one_thread()
    samples = list(simulate_origami(700, seed=11))
    settings = Recipe.from_values(shipped_values("paper_hcf", samples)).graphs
    ours, plain = alternate(lambda: build_graphs(samples, settings, 0), lambda: plain_graphs(samples), rounds=3)
    compare("Clusters, features and graph of an origami", ours / len(samples), plain / len(samples))


def clusterings() -> None:
    plain_script.use_one_thread()
    cells = list(simulate_cells(163, seed=11, localizations=20_000))
    ours = plain = 0.0
    for values in space_points("paper_cells", cells):
        options = {name: values[name] for name in ("k", "eps", "min_points") if name in values}
        ours += seconds(lambda values=values: build_graphs(cells, Recipe.from_values(values).graphs, 0))
        plain += seconds(lambda options=options: plain_graphs(cells, **options))
    compare("The paper's 16 clusterings of 163 cells", ours, plain)


def steps() -> None:
    """Whole epochs through each side's own training loop, sampling and batching included."""
    plain_script.use_one_thread()
    origami, cells = list(simulate_origami(2000, seed=11)), list(simulate_cells(200, seed=11))
    cases = [
        ("origami", origami, {"k": 12}, 128),
        ("origami", origami[:500], {"k": 12}, 8),
        ("cells", cells, {"k": 48}, 8),
    ]
    for name, samples, clustering, size in [*cases, ("DBSCAN cells", cells, {"eps": 30.0, "min_points": 3}, 8)]:
        values = shipped_values("paper_hcf", samples) | clustering | {"batch_size": size, "epochs": 3}
        task, [fold, *_] = make_task(samples, values | {"clustering": "kmeans" if "k" in clustering else "dbscan"}, 0)
        data = [
            g.update({"y": torch.tensor([y])})
            for g, y in zip(plain_graphs(samples, **clustering), task.labels, strict=True)
        ]
        parts = ([data[n] for n in fold.training], [data[n] for n in fold.validation], int(task.labels.max()) + 1)
        ours, plain = alternate(
            lambda task=task, fold=fold: list(fit_folds(task, [replace(fold, test=fold.test[:0])])),
            lambda parts=parts, size=size: plain_script.fit_fold(*parts, epochs=3, batch_size=size),
            rounds=5,
        )
        count = 3 * -(-len(fold.training) // size)
        compare(f"HCF step, {name}, batch {size}", ours / count, plain / count)


def lcf_steps() -> None:
    plain_script.use_one_thread()
    for size in (8, 32):
        ours, plain = alternate(*_lcf_steps(list(simulate_origami(35, seed=11)), size), rounds=7)
        compare(f"LCF step, origami, batch {size}", ours, plain, "The plain script's batch is made beforehand.")


def _lcf_steps(samples: list[Sample], size: int) -> tuple[Callable[[], None], Callable[[], None]]:
    task, _ = make_task(samples, shipped_values("paper_lcf", samples), 0)
    network, numbers = task.recipe.architecture.build(task.layout, 7), np.arange(size)
    packed, labels = network.pack(task.graphs), torch.from_numpy(task.labels[:size])
    stepper, draws = Stepper(network, packed, task.recipe.training), torch.cat([torch.arange(size), labels])
    batch = packed.gather(torch.arange(size), packed.rows(numbers))
    nodes, counts = batch["nodes"], batch["nodes"]["point_counts"]
    levels = reference_levels(batch["points"]["positions"].numpy(), counts.numpy())
    edge_index, cluster_of_point = batch["edges"].link("ends", nodes).T.contiguous(), torch.repeat_interleave(counts)
    locnet, clusternet = plain_script.LocNet(), plain_script.ClusterNet(7)
    optimizer = plain_script.make_optimizer(torch.nn.ModuleList([locnet, clusternet]))

    def plain() -> None:
        optimizer.zero_grad()
        output = clusternet(locnet(levels, cluster_of_point), nodes["positions"], edge_index, nodes.graph, size)
        torch.nn.functional.nll_loss(output, labels).backward()
        optimizer.step()

    return lambda: stepper(draws, torch.tensor([1, 1e-3, 1, *np.random.rand(size)]).float(), numbers), plain


def lcf_memory() -> None:
    """Run it alone, since the peak is the process's."""
    cells = list(simulate_cells(13, patients=13, localizations=100_000))
    values = shipped_values("paper_lcf", cells) | {"k": 96, "batch_size": 8, "epochs": 1}
    task, folds = make_task(cells, values, 0)
    list(fit_folds(task, folds[:1]))
    print(f"LCF, batch 8, cells of 100,000: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:,.0f} MB")


def gpu(plain_epochs: int = 2) -> None:
    """The plain script's 100 epochs would take a quarter of an hour, so both sides are also timed over a few."""
    samples = list(simulate_origami(PAPER_SAMPLES, seed=11))
    paper, labels = shipped_values("paper_hcf", samples), [str(sample.label) for sample in samples]
    with plain_script.parallel_map(8) as spread:  # before CUDA starts, which does not survive a fork
        parts = spread(plain_graphs, [samples[first : first + 500] for first in range(0, len(samples), 500)])
        data = [graph for part in parts for graph in part]
    print(torch.cuda.get_device_name(), "with torch", torch.__version__)
    plain_script.cross_validate(data[:700], labels[:700], epochs=1, device="cuda")
    cross_validate(samples[:700], paper | {"epochs": 1}, 0, "cuda")
    plain = seconds(lambda: plain_script.cross_validate(data, labels, epochs=plain_epochs, device="cuda"))
    ours = cross_validate(samples, paper | {"epochs": plain_epochs}, 0, "cuda").seconds
    compare(f"Five folds of the paper's recipe, {plain_epochs} epochs, set-up included", ours, plain)
    for name, values in (("The paper's recipe, 100 epochs", paper), ("quick", shipped_values("quick", samples))):
        gc.collect()
        torch.cuda.empty_cache()  # of the plain script
        torch.cuda.reset_peak_memory_stats()
        found = cross_validate(samples, values, 0, "cuda")
        memory = torch.cuda.max_memory_reserved() / 1e6
        print(
            f"{name}: {found.seconds:.1f} s, {memory:,.0f} MB, balanced accuracy {found.scores.balanced_accuracy:.3f}"
        )


def gpu_memory() -> None:
    """The card's own count is used for what CUDA takes beside the tensors, so nothing else may be running on it."""
    origami = list(simulate_origami(3500, seed=11))
    cells = list(simulate_cells(40, seed=11, patients=10, localizations=100_000))
    cases = {
        "quick, origami": (origami, "quick", {}),
        "paper_hcf, origami": (origami, "paper_hcf", {}),
        "paper_lcf, origami": (origami, "paper_lcf", {}),
        "quick, cells": (cells, "quick", {}),
        "quick with DBSCAN, cells": (cells, "quick", {"clustering": "dbscan", "eps": 30.0, "min_points": 3}),
        "paper_lcf, cells": (cells, "paper_lcf", {"k": 96, "batch_size": 8}),
    }
    for name, (samples, space, changes) in cases.items():
        task, folds = make_task(samples, shipped_values(space, samples) | changes | {"epochs": 2}, 0)
        gc.collect()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()
        list(fit_folds(task, folds, "cuda"))
        free, total = torch.cuda.mem_get_info()
        used = total - free - torch.cuda.memory_reserved() + torch.cuda.max_memory_reserved()
        print(f"{name}: {used / 1e6:,.0f} MB, estimated as {gpu_bytes(task, len(folds)) / 1e6:,.0f} MB", flush=True)

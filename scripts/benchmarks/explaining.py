"""Measures SubgraphX, beside DIG and on large graphs, and whether its answers and the evidence maps beat chance.

python scripts/benchmarks explanations dig [--data DATA] [--model hcf] [--samples 3]
python scripts/benchmarks explanations large [--clusters 144]
python scripts/benchmarks explanations motif [--size 4]
python scripts/benchmarks explanations fidelity DATA
python scripts/benchmarks explanations evidence

Each trains its own model on one thread, and explains samples that the model has not seen.
"""

import argparse
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from dig_oracle import Dig, load_dig
from scipy import stats
from sklearn.metrics import roc_auc_score
from validation import cross_validate, shipped_values

from clusternet_ray.classifier import Classifier
from clusternet_ray.cohort import read_dataset
from clusternet_ray.errors import raise_problems
from clusternet_ray.explanations.evidence import localization_evidence, removal_drops
from clusternet_ray.explanations.explanation import explain_sample, explained_graph
from clusternet_ray.explanations.shapley import ORDERINGS, Game, Nodes, Orderings, Topology
from clusternet_ray.explanations.subgraphx import BUDGET, SIZE, Subgraph, find_subgraph
from clusternet_ray.graphs import GraphSet
from clusternet_ray.models import MODELS, Network
from clusternet_ray.samples import Sample
from clusternet_ray.simulate import simulate_cells, simulate_motif, simulate_origami
from clusternet_ray.simulate.origami import SPREAD_NM
from clusternet_ray.training.checks import find_copies
from clusternet_ray.training.fit import Task, fit_folds
from clusternet_ray.training.recipe import Recipe
from clusternet_ray.training.splits import Fold, assign_roles, number_blocks


@dataclass(frozen=True)
class Case:
    """One explained sample."""

    sample: Sample
    subgraph: Subgraph
    network: Network
    graph: GraphSet
    target: int
    seconds: float

    def rivals(self, count: int) -> list[Nodes]:
        """Random connected sets as large as the answer."""
        return Topology(self.graph).random_connected(len(self.subgraph.nodes), count, np.random.default_rng(0))


def train(samples: Sequence[Sample], options: argparse.Namespace, clusters: int) -> tuple[Classifier, list[Sample]]:
    """One fold's network as a classifier, and that fold's test samples in random order."""
    recipe = Recipe.from_values(
        {"model": options.model, "k": clusters, "epochs": options.epochs, "views": options.views}
    )
    classes, labels = np.unique([sample.label for sample in samples], return_inverse=True)
    blocks = number_blocks([sample.group for sample in samples], find_copies(samples))
    fold = Fold.from_roles(0, assign_roles(labels, blocks, np.zeros(len(samples), bool), 5, options.seed)[0])
    task = Task.build(recipe, samples, labels, options.seed)
    [(_, fitted)] = fit_folds(task, [fold])
    print(f"{options.model}: {np.mean(fitted.test.argmax(axis=1) == labels[fold.test]):.0%} of {len(fold.test)} right")
    classifier = Classifier(recipe, task.layout, classes.tolist(), options.seed, {"fold-0": fitted.weights})
    return classifier, [samples[place] for place in np.random.default_rng(options.seed).permutation(fold.test)]


def cases(classifier: Classifier, samples: Sequence[Sample], options: argparse.Namespace) -> Iterator[Case]:
    for sample in samples[: options.samples]:
        started = time.perf_counter()
        explanation = explain_sample(classifier, sample, size=options.size, budget=options.budget)
        seconds = time.perf_counter() - started
        if explanation.subgraph is None:
            print(f"{sample.name} is left out: {explanation.note}")
            continue
        network, target = classifier.networks["fold-0"], classifier.classes.index(explanation.predicted)
        graph = explained_graph(classifier, sample)
        yield Case(sample, explanation.subgraph, network, graph, target, seconds)


def read(data: Path) -> list[Sample]:
    dataset = read_dataset(data)
    raise_problems(f"{data} cannot be read", dataset.problems)
    return dataset.samples


def compare(name: str, pairs: Sequence[tuple[float, float]]) -> None:
    """Print our mean, that of the random subgraphs, and the paired difference with its 95% interval."""
    ours, chance = np.array(pairs, float).T
    low, high = stats.ttest_rel(ours, chance).confidence_interval()
    print(
        f"{name}: {ours.mean():.3f}, random {chance.mean():.3f}, "
        f"difference {(ours - chance).mean():+.3f} ({low:+.3f} to {high:+.3f}), {len(ours)} samples"
    )


def beside_dig(options: argparse.Namespace) -> None:
    """Time both on 12 clusters, and score both answers by DIG's exact reward."""
    load_dig()
    samples = read(options.data) if options.data else list(simulate_origami(350, options.seed))
    for case in cases(*train(samples, options, 12), options):
        started = time.perf_counter()  # `cases` has run this once, so nothing is left to compile
        ours = find_subgraph(case.network, case.graph, case.target, options.size, options.budget)
        our_seconds = time.perf_counter() - started
        dig = Dig(case.network, case.graph, case.target)
        np.random.seed(options.seed)
        started = time.perf_counter()
        met = dig.search(options.size, exact_rewards=False, rollout=options.rollouts)
        seconds, evaluations = time.perf_counter() - started, dig.model.evaluations
        print(
            f"{case.sample.name}: ours {our_seconds:.3f} s, reward {dig.reward(ours.nodes):.4f}; "
            f"DIG {seconds:.1f} s for {evaluations:,} evaluations, reward {dig.reward(max(met, key=met.get)):.4f}; "
            f"{seconds / our_seconds:.0f} times faster"
        )


def large(options: argparse.Namespace) -> None:
    """Time the tree search on cells, and score its answer and random ones on orderings that it never saw."""
    samples = list(simulate_cells(100, options.seed, localizations=options.localizations))
    for case in cases(*train(samples, options, options.clusters), options):
        found, game = case.subgraph, Game(case.network, case.graph, case.target, round_scales=True)
        orderings = Orderings(game, Topology(case.graph), np.random.default_rng([options.seed, 1]))
        ours, *chance = orderings.rewards([frozenset(found.nodes), *case.rivals(10)], ORDERINGS)
        print(
            f"{case.sample.name}: {case.graph.sizes[0]} clusters, {found.method}, {case.seconds:.1f} s for "
            f"{found.work:,} units; Fid+ {found.fidelity_plus:+.3f}; reward {ours:.4f}, "
            f"10 random ones {np.mean(chance):.4f} on average and {max(chance):.4f} at best"
        )


def motif(options: argparse.Namespace) -> None:
    """How often the subgraph holds a planted square of four blobs among twelve, whatever the model predicted."""
    planted = dict(simulate_motif(1000, options.seed))
    classifier, held_out = train(list(planted), options, 12)
    scores: dict[str, list[tuple[float, float]]] = {}
    for case in cases(classifier, [sample for sample in held_out if sample.label == "motif"], options):
        centres = case.graph.centres + case.sample.points.mean(axis=0)
        distances = np.linalg.norm(centres[:, None] - planted[case.sample], axis=2)  # (clusters, motif blobs)
        masks = Topology(case.graph).masks([frozenset(case.subgraph.nodes), *case.rivals(100)])
        covered = masks[:, distances.argmin(axis=0)]
        on_motif = distances.min(axis=1) < 3 * SPREAD_NM
        on_motif[distances.argmin(axis=0)] = True
        for name, values in {
            "whole motif found": covered.all(axis=1),
            "share of the motif found": covered.mean(axis=1),
            "share of the subgraph on the motif": (masks & on_motif).sum(axis=1) / masks.sum(axis=1),
        }.items():
            scores.setdefault(name, []).append((values[0], values[1:].mean()))
    for name, pairs in scores.items():
        compare(name, pairs)


def fidelity(options: argparse.Namespace) -> None:
    """Fidelity on held-out samples, against random connected subgraphs of the same size."""
    plus, minus, sizes = [], [], []
    for case in cases(*train(read(options.data), options, 12), options):
        found = case.subgraph
        plus.append((found.fidelity_plus, found.random_fidelity_plus))
        minus.append((found.fidelity_minus, found.random_fidelity_minus))
        sizes.append(len(found.nodes))
    print(f"mean size: {np.mean(sizes):.1f} clusters")
    compare("Fid+ (high is good)", plus)
    compare("Fid− (low is good)", minus)


def evidence(options: argparse.Namespace) -> None:
    """Whether evidence maps mark rare rings in new patients' cells, after `quick` on 20 simulated patients."""
    known = list(simulate_cells(100, options.seed, patients=20, difference="rare-rings"))
    found = cross_validate(known, shipped_values("quick", known), options.seed)
    weights = {str(fold.number): fitted.weights for fold, fitted in found.folds}
    classifier = Classifier(found.task.recipe, found.task.layout, ["negative", "positive"], options.seed, weights)
    count, aurocs, drops = options.samples, [], []
    # The same seed without the effect gives the same cells, but for the localizations of the rings.
    twins = (
        simulate_cells(count, 1000 + options.seed, effect, count, count, difference="rare-rings") for effect in (1, 0)
    )
    for cell, without in zip(*twins, strict=True):
        if (on_rings := (cell.points != without.points).any(axis=1)).any():
            mapped, [[_, probability]] = (
                localization_evidence(classifier, cell),
                classifier.probabilities(classifier.graphs([cell])),
            )
            aurocs.append(roc_auc_score(on_rings, mapped[:, 1]))
            drops.append(removal_drops(classifier, cell, mapped, 1, probability))
    print(f"AUROC of the evidence for the rings' localizations: {np.mean(aurocs):.3f}, in {len(aurocs)} cells")
    compare("Fall in probability without a tenth of the localizations", drops)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {}
    for name, run, samples in (
        ("dig", beside_dig, 3),
        ("large", large, 3),
        ("motif", motif, 100),
        ("fidelity", fidelity, 100),
        ("evidence", evidence, 40),
    ):
        command = parsers[name] = commands.add_parser(name, help=run.__doc__)
        command.set_defaults(run=run)
        command.add_argument("--model", choices=MODELS, default="multiscale")
        command.add_argument("--samples", type=int, default=samples, help="the most samples to explain")
        for flag, default in {"size": SIZE, "budget": BUDGET, "epochs": 100, "views": 16, "seed": 0}.items():
            command.add_argument(f"--{flag}", type=int, default=default)
    parsers["dig"].add_argument("--data", type=Path, help="labelled origami; simulated ones by default")
    parsers["dig"].add_argument("--rollouts", type=int, default=100, help="DIG's; the paper has 100")
    parsers["large"].add_argument("--clusters", type=int, default=144)
    parsers["large"].add_argument("--localizations", type=int, default=20_000)
    parsers["fidelity"].add_argument("data", type=Path, metavar="DATA")
    options = parser.parse_args()
    torch.set_num_threads(1)
    options.run(options)


if __name__ == "__main__":
    main()

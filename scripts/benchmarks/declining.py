"""How many held-out samples a model declines, and how many foreign ones.

    python scripts/benchmarks declining DATA [--other DATA] [--without-each-class] [--seed 0]

A model of three networks learns from about two thirds of the groups, and meets the rest as they are and made foreign.
DATA may be `simulated`. The samples of `--other` are seen from above, at their own size and at that of DATA.
"""

import argparse
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from accuracy import load, with_faults

import clusternet_ray as cn
from clusternet_ray.samples import Sample
from clusternet_ray.training.splits import TEST, assign_roles, number_blocks


def foreign_kinds(samples: Sequence[Sample], other: Sequence[Sample], seed: int) -> dict[str, list[Sample]]:
    random = np.random.default_rng(seed)
    changes = {
        "half of the localizations": lambda s: with_faults(s, 0.5, 0, 0, random),
        "a quarter": lambda s: with_faults(s, 0.25, 0, 0, random),
        "Gaussian noise": lambda s: replace(s, points=random.normal(0, s.points.std(axis=0), s.points.shape)),
        "uniform scatter": lambda s: replace(
            s, points=random.uniform(-1.7, 1.7, s.points.shape) * s.points.std(axis=0)
        ),
        "ten times as large": lambda s: replace(s, points=10 * s.points),
        "a thousand times smaller": lambda s: replace(s, points=s.points / 1000),
    }
    kinds = {"held out": list(samples)} | {name: [change(s) for s in samples[:100]] for name, change in changes.items()}
    if other:
        flat = [Sample(s.name, s.points[:, :2], unit=samples[0].unit) for s in other[:: len(other) // 100 + 1]]
        factor = np.median([s.radius for s in samples]) / np.median([s.radius for s in flat])
        kinds |= {
            "other structures": flat,
            "the same at our size": [replace(s, points=factor * s.points) for s in flat],
        }
    return kinds


def fitted(samples: Sequence[Sample], seed: int) -> cn.ClusterNetClassifier:
    return cn.ClusterNetClassifier(networks=3, seed=seed).fit(samples, [sample.label for sample in samples])


def declined(model: cn.ClusterNetClassifier, samples: Sequence[Sample]) -> str:
    reasons = [reason for reason in model.declined(samples) if reason]
    return f"{len(reasons)} of {len(samples)} ({len(reasons) / len(samples):.1%}) | {next(iter(reasons), '')}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data")
    parser.add_argument("--other")
    parser.add_argument("--without-each-class", action="store_true")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    samples, new = load("size" if options.data == "simulated" else options.data, options.seed)
    if options.without_each_class:
        for label in sorted({str(sample.label) for sample in samples}):
            model = fitted([sample for sample in samples if sample.label != label], options.seed)
            print(f"without {label}:", declined(model, [s for s in samples if s.label == label]), flush=True)
        return
    if not new:
        labels = np.unique([sample.label for sample in samples], return_inverse=True)[1]
        blocks = number_blocks([sample.group for sample in samples])
        is_new = assign_roles(labels, blocks, np.zeros(len(labels), bool), 3, options.seed)[0] == TEST
        samples, new = ([s for s, own in zip(samples, is_new, strict=True) if own == side] for side in (False, True))
    model = fitted(samples, options.seed)
    if options.data == "simulated":
        calls, labels = cn.predict(model.classifier_, new).groups, {sample.group: sample.label for sample in new}
        best = {call.group: max(call.probabilities.items(), key=lambda pair: pair[1]) for call in calls}
        outcomes = Counter(
            "undecided" if not c.predicted else "right" if c.predicted == labels[c.group] else "wrong" for c in calls
        )
        claimed = np.mean([probability for _, probability in best.values()])
        right = np.mean([label == labels[group] for group, (label, _) in best.items()])
        print(f"patients: {dict(outcomes)}, mean probability {claimed:.2f}, right {right:.2f}")
    other = load(options.other, options.seed)[0] if options.other else []
    for name, own in foreign_kinds(new, other, options.seed).items():
        print(f"{name}:", declined(model, own), flush=True)

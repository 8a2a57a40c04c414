"""The rows of the report's tables."""

from collections import Counter, defaultdict
from typing import Any, NamedTuple

import numpy as np

from clusternet_ray.reporting.findings import Findings
from clusternet_ray.settings import Value
from clusternet_ray.stats.scores import predicted_classes
from clusternet_ray.study.record.trial import varied_settings


class GroupRow(NamedTuple):
    """A group of several classes has a row for each, and no prediction of its own."""

    group: str
    label: str
    fold: int
    samples: int
    correct: int
    mean_probability: float  # of the label
    predicted: str | None


def class_rows(findings: Findings) -> list[dict[str, Any]]:
    table = findings.study.samples
    members = [np.flatnonzero(table.labels == label) for label in range(len(findings.study.classes))]
    return [
        {
            "name": name,
            "samples": len(own),
            "groups": len({table.groups[sample] for sample in own} - {None}),
            "reserved": int(table.reserved[own].sum()),
            "localizations": np.quantile(table.localizations[own], [0.5, 0, 1]),
        }
        for name, own in zip(findings.study.classes, members, strict=True)
    ]


def leaderboard(findings: Findings) -> list[dict[str, Any]]:
    """The best trial, the other complete ones by validation, then the rest."""
    varied = varied_settings([trial.values for trial in findings.trials]) or ["model", "clustering", "k", "eps"]
    choices = Counter(findings.summary["fold_trials"])
    ranked = sorted(findings.trials, key=lambda t: (t is findings.best, t.state == "complete", t.merit()), reverse=True)
    return [
        {"trial": trial, "settings": trial.describe(varied), "chosen": choices[trial.number], **trial.mean_scores()}
        for trial in ranked
    ]


def group_rows(findings: Findings) -> list[GroupRow]:
    """The worst first."""
    study, nested = findings.study, findings.nested
    members: dict[tuple[str, int], list[int]] = defaultdict(list)
    for row, (sample, label) in enumerate(zip(nested.samples, findings.labels.tolist(), strict=True)):
        if (group := study.samples.groups[sample]) is not None:
            members[group, label].append(row)
    labels_in, names = Counter(group for group, _ in members), [*study.classes, None]
    predicted, found = predicted_classes(nested.probabilities), []
    for (group, label), rows in members.items():
        mean = nested.probabilities[rows].mean(axis=0)
        as_a_whole = names[predicted_classes(mean[None])[0]] if labels_in[group] == 1 else None
        fold, correct = int(nested.folds[rows[0]]), int((predicted[rows] == label).sum())
        found.append(GroupRow(group, study.classes[label], fold, len(rows), correct, float(mean[label]), as_a_whole))
    return sorted(found, key=lambda row: row.mean_probability)


def written(value: Value) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)

"""A study's statistics: the test of whether its classes differ, and the scores of its networks and of the baselines."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clusternet_ray.graphs import GraphSet
from clusternet_ray.stats.baselines import cluster_summaries, logistic_probabilities
from clusternet_ray.stats.intervals import Estimate, Resampled, resample, scoring_folds
from clusternet_ray.stats.permutation import permutation_test
from clusternet_ray.stats.profiles import whole_profiles
from clusternet_ray.stats.relabelling import Comparison, compare
from clusternet_ray.stats.scores import calibration_error, confusion_matrix
from clusternet_ray.storage import Arrays
from clusternet_ray.study.folder import Study, Trial
from clusternet_ray.study.graph_cache import load_graphs, load_profiles
from clusternet_ray.study.summary import (
    BASELINES,
    Baseline,
    Batches,
    Estimates,
    PerGroup,
    Reserved,
    Statistics,
    UnscoredReserved,
)
from clusternet_ray.training.recipe import Recipe
from clusternet_ray.training.splits import TEST

MOST_BATCH_FOLDS = 10  # more batches than this are left out several at a time
FEWEST_TO_SCORE = 3  # blocks of each class that meet another class in their batch


@dataclass(frozen=True)
class OutOfFold:
    """Every sample outside the reserved set, as predicted by the fold of one split that never saw it."""

    samples: np.ndarray  # their numbers in the study
    folds: np.ndarray
    probabilities: np.ndarray
    chosen: dict[int, Trial]  # by fold


def out_of_fold(study: Study, chosen: Sequence[Trial]) -> list[OutOfFold]:
    """For each split, given the trial of each of all folds."""
    samples, splits = np.flatnonzero(~study.splits.reserved), []
    for numbers in np.arange(study.all_folds).reshape(study.repeats, -1):
        folds = numbers[(study.splits.roles[numbers][:, samples] == TEST).argmax(axis=0)]
        probabilities = np.empty((len(samples), len(study.classes)))
        for fold in numbers:
            probabilities[folds == fold] = chosen[fold].outputs(fold)["test"]
        splits.append(OutOfFold(samples, folds, probabilities, {fold: chosen[fold] for fold in numbers.tolist()}))
    return splits


def first_views(study: Study, trial: Trial) -> GraphSet:
    return load_graphs(study, Recipe.from_values(trial.values | {"views": 1}).graphs)


def statistics(study: Study, splits: Sequence[OutOfFold]) -> Statistics:
    samples, profiles = splits[0].samples, load_profiles(study)
    labels, blocks = study.splits.labels[samples], study.splits.blocks[samples]
    batches = [study.cohort.batches[sample] for sample in samples]
    comparison, in_batches = compare(labels, blocks, batches), len(set(batches)) > 1
    whole, shapes = whole_profiles(profiles)[samples], profiles["shapes"][samples]
    test = permutation_test(whole, shapes, comparison, len(study.classes), study.seed, in_batches)

    probabilities = np.stack([split.probabilities for split in splits])
    folds = scoring_folds(np.stack([split.folds for split in splits]), labels, blocks)
    resampled = resample(probabilities, labels, blocks, folds)
    baselines: dict[str, Baseline] = {}
    for name, predicted in _baselines(study, splits, profiles).items():
        theirs = resample(predicted, labels, blocks, folds)
        baselines[name] = {
            **_estimates(theirs),
            "auroc_gain": resampled["auroc"].minus(theirs["auroc"]),
            "balanced_accuracy_gain": resampled["balanced_accuracy"].minus(theirs["balanced_accuracy"]),
        }
    confusion = confusion_matrix(probabilities[0], labels)
    aurocs, recalls = ([None if np.isnan(own) else own for own in r.by_class.tolist()] for r in resampled.values())
    return {
        "verdict": comparison.verdict(test["p"]),
        **_estimates(resampled),
        "repeats": study.repeats,
        "per_class": [
            {"class": name, "samples": int(row.sum()), "auroc": auroc, "recall": recall}
            for name, row, auroc, recall in zip(study.classes, confusion, aurocs, recalls, strict=True)
        ],
        "confusion": confusion.tolist(),
        "unclassified": int(confusion[:, -1].sum()),
        "calibration_error": calibration_error(probabilities[0], labels),
        "per_group": _per_group(study, splits),
        "baselines": baselines,
        "permutation": test,
        "batches": _batches(study, samples, comparison, probabilities, folds, profiles),
    }


def reserved_scores(study: Study, probabilities: np.ndarray) -> Reserved | UnscoredReserved:
    """The scores need two classes among the reserved samples."""
    labels, blocks = study.splits.labels[study.splits.reserved], study.splits.blocks[study.splits.reserved]
    classes = len(set(labels))
    if classes < 2:
        return UnscoredReserved(samples=len(labels), classes=classes)
    return Reserved(samples=len(labels), classes=classes, **_estimates(resample(probabilities, labels, blocks)))


def _estimates(resampled: dict[str, Resampled]) -> Estimates:
    return {"auroc": resampled["auroc"].estimate(), "balanced_accuracy": resampled["balanced_accuracy"].estimate()}


def _baselines(study: Study, splits: Sequence[OutOfFold], profiles: Arrays) -> dict[str, np.ndarray]:
    """On the same folds and each fold's own clustering. They need no validation set, so they train on it too."""
    counts = np.log(study.cohort.localizations)[:, None]
    summaries: dict[int, np.ndarray] = {}
    radii = np.log(study.cohort.radius, out=np.full(len(counts), np.nan), where=study.cohort.radius > 0)[:, None]
    predicted = {name: np.empty((len(splits), *splits[0].probabilities.shape)) for name in BASELINES}
    for place, split in enumerate(splits):
        for number, trial in split.chosen.items():
            if trial.number not in summaries:
                graphs = first_views(study, trial)
                summaries[trial.number] = np.hstack([counts, cluster_summaries(graphs, study.layout)])
            fold = study.splits.fold(number)
            fit = np.concatenate([fold.training, fold.validation])
            inputs = {"count": counts, "cluster_features": summaries[trial.number], "radius": radii, **profiles}
            for name, probabilities in predicted.items():
                fitted = logistic_probabilities(inputs[name], study.splits.labels, fold.test, fit)
                probabilities[place, split.folds == number] = fitted
    return predicted


def _per_group(study: Study, splits: Sequence[OutOfFold]) -> PerGroup | None:
    """Scores of the groups that have one label, each judged by its samples' mean probability."""
    samples, rows_of = splits[0].samples, defaultdict(list)
    labels, blocks = study.splits.labels[samples], study.splits.blocks[samples]
    for row, sample in enumerate(samples):
        if study.cohort.groups[sample] is not None:
            rows_of[study.cohort.groups[sample]].append(row)
    pure = [rows for rows in rows_of.values() if len(set(labels[rows])) == 1]
    first = [rows[0] for rows in pure]
    if len(set(labels[first])) < 2:
        return None
    means = np.array([[split.probabilities[rows].mean(axis=0) for rows in pure] for split in splits])
    resampled = resample(means, labels[first], blocks[first], np.stack([split.folds[first] for split in splits]))
    return None if np.isnan(resampled["auroc"].value) else {"groups": len(pure), **_estimates(resampled)}


def _batches(
    study: Study,
    samples: np.ndarray,
    comparison: Comparison,
    probabilities: np.ndarray,
    folds: np.ndarray,
    profiles: Arrays,
) -> Batches | None:
    """Scores that compare only samples of one batch, so that knowing the batch cannot raise them."""
    names, batches = np.unique([study.cohort.batches[sample] or "" for sample in samples], return_inverse=True)
    if len(names) < 2:
        return None
    labels, blocks = study.splits.labels[samples], study.splits.blocks[samples]
    within = resample(probabilities, labels, blocks, folds * len(names) + batches)["auroc"]
    return {
        "count": len(names),
        "apart": [[study.classes[label] for label in own] for own in comparison.apart],
        "within_batch": _if_enough(within),
        "unseen_batch": unseen_batch_auroc(whole_profiles(profiles)[samples], labels, blocks, batches),
    }


def unseen_batch_auroc(
    profiles: np.ndarray, labels: np.ndarray, blocks: np.ndarray, batches: np.ndarray
) -> Estimate | None:
    """Of a logistic regression that was trained on the other batches, and on none of the tested groups.

    None unless some batch holds several classes, and the other batches all of them.
    """
    classes, parts = labels.max() + 1, batches % MOST_BATCH_FOLDS
    probabilities, tested = np.zeros((len(labels), classes)), np.zeros(len(labels), bool)
    for test in (parts == part for part in np.unique(parts)):
        # Where the groups recur in every batch, half of them are tested at a time.
        halves = [test] if len(set(labels[~np.isin(blocks, blocks[test])])) == classes else []
        for own in halves or [test & _every_other(blocks, labels, side) for side in (0, 1)]:
            fit = ~test & ~np.isin(blocks, blocks[own])
            if own.any() and len(set(labels[fit])) == classes:
                probabilities[own], tested[own] = logistic_probabilities(profiles, labels, own, fit), True
    if not tested.any():
        return None
    return _if_enough(resample(probabilities[tested], labels[tested], blocks[tested], batches[tested])["auroc"])


def _if_enough(score: Resampled) -> Estimate | None:
    return score.estimate() if score.class_blocks.min() >= FEWEST_TO_SCORE else None


def _every_other(blocks: np.ndarray, labels: np.ndarray, side: int) -> np.ndarray:
    """The samples of every second block, class by class."""
    numbers, first = np.unique(blocks, return_index=True)
    return np.isin(blocks, numbers[labels[first].argsort(kind="stable")][side::2])

"""The Methods text for each kind of search, on a stored study whose record is varied."""

from copy import copy
from dataclasses import replace
from functools import cache
from pathlib import Path

import pytest

from clusternet_ray.reporting.methods import methods
from clusternet_ray.study.results import Results
from clusternet_ray.training.recipe import Recipe

STORED = Path(__file__).parents[1] / "fixtures" / "format-1" / "study"
ADAPTIVE = {"headline": "nested, adaptive search"}
GRID = [{"k": k, "width": width} for k in (6, 8) for width in (8, 16)]


@cache
def stored():
    return Results.read(STORED)


def text(settings, chosen=(1, 1, 1), best=1, states=None, summary=None, **search):
    results = replace(stored(), study=copy(stored().study))
    trials = [
        replace(results.best, number=n, values=Recipe.from_values(values).values(), ended=n)
        for n, values in enumerate(settings, 1)
    ]
    for number, state in (states or {}).items():
        trials[number - 1].state = state
    counts = {state: sum(trial.state == state for trial in trials) for state in ("complete", "failed", "pruned")}
    results.study.search = replace(results.study.search, **search)
    found = methods(
        replace(
            results,
            trials=trials,
            best=trials[best - 1],
            summary=results.summary | {"trials": counts, "best_trial": best, "fold_trials": chosen} | (summary or {}),
        ),
        {"scale": "50 nm", "is_tested": True},
        with_importance=True,
    )
    assert len(found.paragraphs) == 8
    return " ".join(found.paragraphs + found.references).lower()


CASES = {
    "one trial": ({"settings": GRID[:1], "samplers": ["grid"]}, ["one configuration"], ["optuna", "grid", "rotated"]),
    "grid": (
        {"settings": GRID, "samplers": ["grid"]},
        ["a full grid", "k: 6, 8; width: 8, 16.", "auroc times the share", "lower loss", "all folds used trial 1"],
        ["optuna", "adaptive", "starting", "torch-geometric", "mlflow"],
    ),
    "part of a grid": (
        {"settings": GRID[:3], "samplers": ["grid"]},
        ["not every combination"],
        ["full grid", "optuna"],
    ),
    "grid of two clusterings": (
        {
            "settings": [{"k": 6}, {"k": 8}, {"clustering": "dbscan", "eps": 20}],
            "chosen": (3, 3, 3),
            "samplers": ["grid"],
        },
        ["a full grid", "dbscan (eps = 20 nm"],
        [],
    ),
    "nearby": (
        {"settings": GRID[:3], "samplers": ["nearby"], "incumbent": 1},
        ["one setting at a time", "(trial 1)", "one-sided test over the validation groups"],
        ["optuna", "grid"],
    ),
    "nearby whose start failed": (
        {"settings": GRID[:3], "samplers": ["nearby"], "incumbent": 3, "states": {3: "failed"}},
        ["(2 complete, 1 failed)"],
        ["one-sided"],
    ),
    "tpe": ({"settings": GRID, "samplers": ["tpe"], "summary": ADAPTIVE}, ["parzen", "akiba", "optimistic"], ["grid"]),
    "pruning": (
        {"settings": GRID, "samplers": ["grid"], "pruning": True, "states": {4: "pruned"}, "summary": ADAPTIVE},
        ["a full grid", "median rule", "1 pruned", "optimistic"],
        ["parzen"],
    ),
    "several spaces": (
        {"settings": GRID, "samplers": ["grid", "tpe"], "summary": ADAPTIVE},
        ["several searches", "some were taken from a grid", "some were proposed"],
        ["full grid"],
    ),
    "search not recorded": ({"settings": GRID, "summary": ADAPTIVE}, ["adaptive"], ["grid", "parzen", "median rule"]),
    "unfinished": (
        {
            "settings": [{"k": 6}, {"k": 8}, {"k": 9}],
            "states": {3: "unfinished"},
            "summary": {"finished": False, "reserved": None},
        },
        ["2 configurations", "k: 6, 8.", "not finished", "reserved set is not part"],
        ["ensemble"],
    ),
    "folds that chose other trials": (
        {"settings": [*GRID, {"model": "lcf"}], "chosen": (2, 5, 2), "best": 3},
        [
            "2 of the 3 folds were predicted by trial 2, in which each sample was clustered with k-means (k = 6)",
            "1 of the 3 folds were predicted by trial 5",
            "locnet",
            "rotated by a random angle",
            "trial 3, in which the settings were those of trial 2 except for k = 8, width = 8.",
            "networks of trial 3",
        ],
        ["trial 1", "all folds used"],
    ),
    "partly grouped": (
        {"settings": GRID, "incumbent": 1, "summary": {"groups": 4, "ungrouped": 3}},
        ["4 groups outside the reserved set", "without a group (3)", "jackknife over groups and ungrouped samples"],
        ["no groups"],
    ),
    "reserved set scored again": (
        {"settings": GRID, "summary": {"reserved_scored_for": [1, 2]}},
        ["scored for 2 different configurations"],
        [],
    ),
}


@pytest.mark.parametrize(("study", "said", "unsaid"), CASES.values(), ids=CASES)
def test_methods_say_what_was_done_and_nothing_else(study, said, unsaid):
    found = text(**study)
    assert [words for words in said if words not in found] == []
    assert [words for words in unsaid if words in found] == []


def test_methods_mention_thinning_only_where_a_sample_was_thinned(monkeypatch):
    sentence = "no clustering used more than a random"
    assert sentence not in text(GRID[:1])
    monkeypatch.setattr("clusternet_ray.models.multiscale.AMPLE_POINTS", 50)
    assert f"{sentence} 50 localizations" in text(GRID[:1])
    assert sentence not in text([{"clustering": "dbscan"}])

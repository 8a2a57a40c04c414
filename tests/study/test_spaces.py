import pytest

from clusternet_ray.errors import InputError
from clusternet_ray.settings import declared
from clusternet_ray.study.folder import Trial
from clusternet_ray.study.search import Proposer
from clusternet_ray.study.spaces import load_space, shipped_spaces, space_text
from clusternet_ray.training.recipe import OPTIONS

AUTOMATIC = {
    "k": 16,
    "views": 16,
    "batch_size": 32,
    "epochs": 80,
    "probes": 64,
    "inner_radius": 7.3,
    "outer_radius": 900.0,
}


def from_text(tmp_path, text, encoding="utf-8"):
    (tmp_path / "mine.yaml").write_bytes(text.encode(encoding))
    return load_space(tmp_path / "mine.yaml").fitted(AUTOMATIC)


def exhaust(space, earlier=(), merit=lambda values: 0.5):
    proposer, trials = Proposer(space, earlier, seed=0), []
    while values := proposer.propose():
        trials.append(
            Trial(
                None,
                len(trials),
                values,
                "complete",
                folds=[{"val": {"auroc": merit(values), "loss": 1, "classified": 1}}],
            )
        )
        proposer.tell(trials[-1])
    assert proposer.remaining == 0
    return trials


def test_the_shipped_spaces_hold_what_they_say():
    sizes = {name: load_space(name).fitted(AUTOMATIC).size() for name in shipped_spaces()}
    assert sizes == dict.fromkeys(sizes, 1) | {"default": 5, "paper_cells": 16, "explore": float("inf")}
    quick, default = (load_space(name).fitted(AUTOMATIC).points() for name in ("quick", "default"))
    assert default[0] == quick[0]
    assert [sum(point[name] != value for name, value in quick[0].items()) for point in default[1:]] == [1] * 4


def test_a_conditional_grid_gives_each_point_once():
    found = [trial.values for trial in exhaust(load_space("paper_cells").fitted(AUTOMATIC))]
    expected = [(k, None, None) for k in (12, 24, 48, 72, 96, 120, 144)]
    expected += [(None, eps, points) for eps in (50, 75, 100) for points in (3, 5, 7)]
    assert [(values.get("k"), values.get("eps"), values.get("min_points")) for values in found] == expected


def test_tpe_repeats_nothing_and_stops_when_a_range_runs_out():
    space = {"clustering": ["kmeans", "dbscan"], "k": {"low": 3, "high": 8}, "min_points": [3, 4], "trials": 50}
    found = [(t.values.get("k"), t.values.get("min_points")) for t in exhaust(load_space(space).fitted(AUTOMATIC))]
    assert len(found) == 8
    assert set(found) == {(None, 3), (None, 4), *((k, None) for k in range(3, 9))}


def test_tpe_learns_from_the_trials_of_earlier_sweeps():
    def space(trials):
        return load_space({"label_smoothing": {"low": 0, "high": 0.9}, "trials": trials}).fitted(AUTOMATIC)

    def merit(values):
        return 1 - abs(values["label_smoothing"] - 0.2)

    later = exhaust(space(35), exhaust(space(30), merit=merit), merit)
    assert len(later) == 5
    assert sorted(map(merit, (trial.values for trial in later)))[2] > 0.9


@pytest.mark.filterwarnings("error")
def test_pruning_waits_for_four_trials_with_scores():
    proposer = Proposer(load_space({"k": list(range(3, 12)), "prune": True}).fitted(AUTOMATIC), [], seed=0)
    for number in range(4):
        proposer.tell(Trial(None, number, proposer.propose(), "failed"))
    pruned = []
    for number, auroc in enumerate((0.9, 0.8, 0.7, 0.6, 0.5), 4):
        folds = [{"val": {"auroc": auroc, "loss": 1, "classified": 1}}] * 2
        trial = Trial(None, number, proposer.propose(), "complete", folds=folds)
        pruned.append(proposer.should_prune(trial))
        proposer.tell(trial)
    assert pruned == [False] * 4 + [True]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_values_mean_what_their_writer_meant(tmp_path, encoding):
    text = "# µm\r\nlearning_rate: 1e-3\r\nk: [012, 12.0, auto / 2]\r\nspacing: No\r\n"
    points = from_text(tmp_path, text, encoding).points()
    assert [(p["k"], p["learning_rate"], p["spacing"]) for p in points] == [(12, 0.001, False), (8, 0.001, False)]


def test_a_trials_settings_come_back_from_its_space(tmp_path):
    for values in load_space("paper_cells").fitted(AUTOMATIC).points()[6:8]:
        assert from_text(tmp_path, space_text(values, "comment")).points() == [values]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k: 3\nlearning_rat: 1", "line 2: unknown key 'learning_rat'. Did you mean 'learning_rate'"),
        ("model: hfc", "line 1: model cannot be 'hfc'. Did you mean 'hcf'"),
        ("k: 0\ndepth: 1.5", "(?s)2 problems.*line 1: k must be a whole number.*line 2: depth"),
        ("k: true", "k must be a whole number"),
        ("learning_rate: .nan", "learning_rate must be a number"),
        ("learning_rate: 0,001", "learning_rate must be a number"),
        ("k: 12, 16", "needs brackets"),
        ("k: []", "empty list"),
        ("k: auto/0", "k must be"),
        ("k: 3\nk: 4", "line 2: k is given twice"),
        ("eps: 50", "eps would have no effect. It needs 'clustering: dbscan'"),
        ("k: {low: 9, high: 3}", "low below high"),
        ("k: {low: 3, hihg: 9}", "Did you mean 'high'"),
        ("search: grid\nk: {low: 3, high: 9}", "only 'search: tpe'"),
        ("extends: paper", "Did you mean 'paper_"),
        ("k: [1, 2", "not valid YAML"),
        ("", "must hold lines"),
        ("k: !!python/object/apply:os.getpid []", "empty list"),
        ("k: &a [*a]", "not a list"),
        ("".join(f"{name}: {list(range(4, 64))}\n" for name in ("k", "width", "views")), "216,000 combinations"),
    ],
)
def test_mistakes_are_refused_with_their_place(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        from_text(tmp_path, text).points()


def test_a_setting_has_one_range_whichever_model_declares_it():
    ranges = {}
    for owner in (owner for options in OPTIONS.values() for owner in options.values()):
        for name, rule in declared(owner).items():
            assert ranges.setdefault(name, rule.allowed) == rule.allowed


def test_a_machines_failure_teaches_the_search_nothing():
    proposer = Proposer(load_space({"k": {"low": 3, "high": 99}}).fitted(AUTOMATIC), [], seed=0)
    for retry in (True, False):
        proposer.tell(Trial(None, 1, proposer.propose(), "failed", retry=retry))
    assert [trial.value for trial in proposer._optuna.trials] == [None, 0]


@pytest.mark.parametrize("text", ["extends: default\ninner_radius: 300", "inner_radius: {low: 5, high: 1000}"])
def test_radii_that_could_cross_are_refused_before_any_trial(tmp_path, text):
    with pytest.raises(InputError, match="left to `auto` does not follow"):
        from_text(tmp_path, text)


def test_optuna_knows_the_settings_of_a_grids_trials():
    proposer = Proposer(load_space({"k": [4, 8], "width": [16, 32]}).fitted(AUTOMATIC), [], seed=0)
    proposed = [proposer.propose() for _ in range(4)]
    assert proposed == proposer.known
    assert [trial.params for trial in proposer._optuna.trials] == [{"k": v["k"], "width": v["width"]} for v in proposed]

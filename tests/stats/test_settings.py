import itertools

import numpy as np

from clusternet_ray.stats.settings import setting_effects


def scores_of(means, random):
    return np.array(means)[:, None] + random.normal(0, 0.05, 5) + random.normal(0, 0.005, (len(means), 5))


def test_the_setting_that_matters_comes_first_with_its_gain():
    grid = [{"k": k, "width": width} for k, width in itertools.product((8, 16, 24), (16, 48))]
    grid += [{"eps": eps, "width": 16} for eps in (30.0, 50.0)]
    scores = scores_of([0.7 + 0.1 * (values.get("k") == 16) for values in grid], np.random.default_rng(0))
    first, *others = setting_effects(["width", "k", "eps"], grid, scores)
    assert (first.name, first.best, first.is_clear, round(first.gain, 1)) == ("k", "16", True, 0.1)
    assert not any(effect.is_clear for effect in others)


def test_a_setting_gets_no_credit_for_one_that_varies_with_it():
    random, found = np.random.default_rng(0), []
    for _ in range(100):
        rates = random.random(30)
        drawn = [{"rate": float(rate), "idle": float(rate + random.normal(0, 0.5))} for rate in rates]
        effects = setting_effects(["idle", "rate"], drawn, scores_of(0.6 + 0.3 * rates, random))
        found += [effect.name for effect in effects if effect.is_clear]
    assert found.count("rate") >= 95
    assert found.count("idle") <= 5


def test_settings_that_only_change_together_are_not_called_clear():
    pair = [{"k": 8, "width": 16}, {"k": 16, "width": 48}]
    effects = setting_effects(["k", "width"], pair, scores_of([0.6, 0.9], np.random.default_rng(0)))
    assert [effect.is_clear for effect in effects] == [False, False]

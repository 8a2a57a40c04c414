"""Which configuration comes next, and which to give up on: Optuna's ask and tell over the study's own record."""

from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np
import optuna
from optuna.trial import TrialState

from clusternet_ray.settings import Values
from clusternet_ray.storage import fingerprint
from clusternet_ray.study.folder import Trial
from clusternet_ray.study.spaces import Domain, Range, Space
from clusternet_ray.training.recipe import CHOICES, Recipe

TPE_TRIALS = 30
PRUNE_AFTER = 2  # folds
PRUNE_STARTUP = 4  # trials that finish before any is pruned
REPEATS = 20  # suggestions in a row that were all tried before, after which one is drawn at random instead
LOSS_WEIGHT = 1e-3  # just enough for the validation loss to break ties


class Proposer:
    """Proposes each configuration once, the study's unfinished ones first."""

    def __init__(self, space: Space, earlier: Sequence[Trial], seed: int) -> None:
        self.space = space
        sampler_seed = int(np.random.default_rng([seed, len(earlier)]).integers(2**32))
        self._tpe = optuna.samplers.TPESampler(seed=sampler_seed, constant_liar=True)
        self._random = optuna.samplers.RandomSampler(sampler_seed)
        # Failures are told as complete, so only `n_min_trials` counts the trials that have a score.
        pruner = optuna.pruners.MedianPruner(n_startup_trials=PRUNE_STARTUP, n_min_trials=PRUNE_STARTUP)
        self._optuna = optuna.create_study(direction="maximize", sampler=self._tpe, pruner=pruner)
        self._asked: dict[str, optuna.Trial] = {}
        self._reported: set[int] = set()  # Optuna takes a step's score once
        self._tried = {fingerprint(trial.values) for trial in earlier}

        if space.search == "tpe":
            known = [trial.values for trial in earlier if trial.values in space]
            self.total = max(len(known), int(min(space.trials or TPE_TRIALS, space.size())))
        else:
            known = space.points()
            if 0 < space.trials < len(known):  # a part of a grid should not be one corner of it
                order = np.random.default_rng(seed).permutation(len(known) - 1) + 1
                known = [known[number] for number in (0, *order[: space.trials - 1])]
            self.total = len(known)
        self.known = known
        ended = {fingerprint(trial.values): trial for trial in earlier if trial.state != "unfinished"}
        self.waiting = deque(values for values in known if fingerprint(values) not in ended)
        self._unknown = self.total - len(known)
        for values in known:
            if trial := ended.get(fingerprint(values)):
                self._ask(trial.values)
                self.tell(trial)

    @property
    def remaining(self) -> int:
        return len(self.waiting) + self._unknown

    def propose(self) -> Values | None:
        if self.waiting:
            return self._ask(self.waiting.popleft())
        if not self._unknown:
            return None
        for attempt in range(50 * REPEATS):
            self._optuna.sampler = self._tpe if attempt < REPEATS else self._random
            values = self._ask(None)
            if values:
                self._tried.add(fingerprint(values))
                self._unknown -= 1
                return values
        self.total, self._unknown = self.total - self._unknown, 0  # a range of whole numbers can run out
        return None

    def should_prune(self, trial: Trial) -> bool:
        asked = self._asked[fingerprint(trial.values)]
        if asked.number not in self._reported:
            self._reported.add(asked.number)
            asked.report(_objective(trial, slice(PRUNE_AFTER)), PRUNE_AFTER)
        return asked.should_prune()

    def tell(self, trial: Trial) -> None:
        if self.space.prune and len(trial.folds) >= PRUNE_AFTER:
            self.should_prune(trial)
        asked = self._asked.pop(fingerprint(trial.values))
        if trial.state == "complete":
            self._optuna.tell(asked, _objective(trial, slice(None)))
        elif trial.state == "pruned":
            self._optuna.tell(asked, state=TrialState.PRUNED)
        elif trial.retry:  # a machine failed, which says nothing about the configuration
            self._optuna.tell(asked, state=TrialState.FAIL)
        else:  # TPE learns nothing from a failure, and would return to the same place
            self._optuna.tell(asked, 0.0)

    def _ask(self, fixed: Values | None) -> Values:
        """Optuna's next configuration, or `fixed` made known to it. A repeat is returned as empty."""
        if fixed:
            self._optuna.enqueue_trial(fixed)
        asked = self._optuna.ask()
        values = _suggest(asked, self.space)
        if not fixed and fingerprint(values) in self._tried:
            self._optuna.tell(asked, state=TrialState.FAIL)
            return {}
        self._asked[fingerprint(values)] = asked
        return values


def _suggest(asked: optuna.Trial, space: Space) -> Values:
    def pick(name: str, domain: Domain) -> object:
        if not isinstance(domain, Range):
            choices: list[Any] = list(domain)
            return asked.suggest_categorical(name, choices) if len(domain) > 1 else domain[0]
        if isinstance(domain.low, int) and isinstance(domain.high, int):
            return asked.suggest_int(name, domain.low, domain.high, log=domain.log)
        return asked.suggest_float(name, domain.low, domain.high, log=domain.log)

    chosen = {name: (pick(name, space.domains.get(name, (rule.default,))),) for name, rule in CHOICES.items()}
    branch = next(branch for branch in space.branches() if all(branch[name] == chosen[name] for name in chosen))
    return Recipe.from_values({name: pick(name, domain) for name, domain in branch.items()}).values()


def _objective(trial: Trial, folds: slice) -> float:
    auroc, negative_loss = trial.merit(folds)
    return auroc + LOSS_WEIGHT * negative_loss

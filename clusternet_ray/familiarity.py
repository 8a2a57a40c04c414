"""Recognising samples, and whole batches, that are unlike any that a model was trained on.

A sample is familiar if its plain measures are in range, it is not mere noise, and both its signature and the networks'
features fit some class, as it is or as a worse acquisition would show it. A model keeps only ranges, means and
covariances for this. Each limit is set on held-out groups.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from clusternet_ray.graphs.neighbourhoods import Rings
from clusternet_ray.graphs.signatures import CLUSTERING_RINGS, PLAIN_MEASURES
from clusternet_ray.messages import in_words
from clusternet_ray.storage import Arrays, with_prefix

CLEAN, FAULTS, NOISES = "clean", ("half", "quarter", "blurred"), ("gaussian", "uniform")  # the copies of a sample
FAR = 2.0  # a plain measure may lie this many times beyond the training samples' range
SHRINKAGE = 0.05  # of a correlation matrix, towards the identity
HELD_OUT_PARTS = 10
# A distance may be this many times that of this share of the held-out samples.
CLEAN_LIMIT, FAULTY_LIMIT = (1.15, 0.99), (1.0, 0.95)
NOISE_QUANTILE, LEAST_NOISE = 0.985, 0.35  # on a scale from -1 for the usual sample to 1 for the usual noise
FEWEST_FOR_SHIFT, SHIFT_ERRORS, LEAST_SHIFT = 5, 3.5, 1.25  # samples; standard errors; a ratio
NOT_CLUSTERED = 1.3  # a pair correlation


def _whitening(residuals: np.ndarray) -> np.ndarray:
    """Of standardised residuals. The fewer they are, the less their correlations are believed."""
    count, width = residuals.shape
    correlations = residuals.T @ residuals / count + (SHRINKAGE + width / (10 * count)) * np.eye(width)
    return np.linalg.inv(np.linalg.cholesky(correlations)).T


def _gaussians(points: np.ndarray, labels: np.ndarray) -> Arrays:
    """Each class has its own means and spreads, and all share their correlations."""
    labels = np.unique(labels, return_inverse=True)[1]
    by_class = [points[labels == label] for label in range(labels.max() + 1)]
    means, variances = (np.array([statistic(own, axis=0) for own in by_class]) for statistic in (np.mean, np.var))
    # A feature that never varied, like a dead unit of a network, must not make any change in it count as endless.
    least = 0.3 * np.sqrt(variances.mean(axis=0)) + 0.015 * points.std(axis=0).mean() + 1e-9
    spreads = np.sqrt(variances + least**2)
    found = {"means": means, "spreads": spreads, "whitening": _whitening((points - means[labels]) / spreads[labels])}
    return {name: array.astype(np.float32) for name, array in found.items()}


def _distances(gaussians: Arrays, points: np.ndarray) -> np.ndarray:
    """Mahalanobis's, to the nearest class."""
    classes = zip(gaussians["means"], gaussians["spreads"], strict=True)
    return np.min([np.linalg.norm((points - m) / s @ gaussians["whitening"], axis=1) for m, s in classes], axis=0)


def _discriminant(real: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Fisher's weights, and last the offset."""
    spread, gap = np.vstack([real, noise]).std(axis=0) + 1e-9, noise.mean(axis=0) - real.mean(axis=0)
    whitening = _whitening(np.vstack([real - real.mean(axis=0), noise - noise.mean(axis=0)]) / spread) / spread[:, None]
    weights = whitening @ (gap @ whitening)
    weights *= 2 / max(weights @ gap, 1e-30)
    return np.append(weights, 1 - weights @ noise.mean(axis=0))


def _noisiness(discriminant: np.ndarray, signatures: np.ndarray) -> np.ndarray:
    return signatures @ discriminant[:-1] + discriminant[-1]


def _limit(held_out: np.ndarray, is_clean: bool) -> np.ndarray:
    """With few held-out samples, the next one is the likelier to lie beyond them all."""
    margin, quantile = CLEAN_LIMIT if is_clean else FAULTY_LIMIT
    return np.array(np.quantile(held_out, quantile) * (margin + 5 / len(held_out)))


class Features(NamedTuple):
    """One network's, pooled over a view of each sample. NaN where it has no clusters."""

    clean: np.ndarray
    degraded: np.ndarray | None
    unseen: np.ndarray  # the mask of the samples that the network was not trained on


def _learn_signatures(copies: Mapping[str, np.ndarray], labels: np.ndarray, blocks: np.ndarray) -> Arrays:
    parts, arrays = np.unique(blocks, return_inverse=True)[1] % HELD_OUT_PARTS, Arrays()

    def held_out(score: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`score` learns from the samples of its mask, and scores the others."""
        return np.concatenate([score(parts != part) for part in np.unique(parts)])

    def real(rows: np.ndarray) -> np.ndarray:
        return np.vstack([copies[copy][rows] for copy in (CLEAN, "half")])

    for copy in (CLEAN, *FAULTS):
        own = copies[copy]
        distances = held_out(lambda rows: _distances(_gaussians(own[rows], labels[rows]), own[~rows]))  # noqa: B023
        found = _gaussians(own, labels) | {"limit": _limit(distances, copy == CLEAN)}
        arrays |= {f"{copy}/{name}": array for name, array in found.items()}
    for noise in NOISES:
        own = copies[noise]
        scores = held_out(lambda rows: _noisiness(_discriminant(real(rows), own[rows]), copies[CLEAN][~rows]))  # noqa: B023
        arrays[f"{noise}/discriminant"] = _discriminant(real(parts >= 0), own)
        arrays[f"{noise}/limit"] = np.array(max(LEAST_NOISE, np.quantile(scores, NOISE_QUANTILE)))
    return arrays


def _learn_features(features: Mapping[str, Features], labels: np.ndarray) -> Arrays:
    arrays = Arrays()
    for kind in ("clean", "degraded"):
        held_out = []
        for network, own in features.items():
            points = getattr(own, kind)
            known = np.zeros(len(labels), bool) if points is None else np.isfinite(points).all(axis=1)
            if (known & own.unseen).any() and (known & ~own.unseen).any():
                gaussians = _gaussians(points[known & ~own.unseen], labels[known & ~own.unseen])
                arrays |= {f"features/{kind}/{network}/{name}": array for name, array in gaussians.items()}
                held_out.append(_distances(gaussians, points[known & own.unseen]))
        if held_out:
            arrays[f"features/{kind}/limit"] = _limit(np.concatenate(held_out), kind == CLEAN)
    return arrays


@dataclass(frozen=True)
class Familiarity:
    arrays: Arrays

    @classmethod
    def learn(
        cls,
        rings: Rings,
        copies: Mapping[str, np.ndarray],
        features: Mapping[str, Features],
        labels: np.ndarray,
        blocks: np.ndarray,
    ) -> Self:
        """`copies` has the training samples' signatures for each of `CLEAN`, `FAULTS` and `NOISES`."""
        plain = np.stack([copies[copy][:, : len(PLAIN_MEASURES)] for copy in (CLEAN, *FAULTS)])
        arrays = {"rings": np.array([rings.inner, rings.outer])}
        arrays["ranges"] = np.array([plain.min(axis=(0, 1)), plain.max(axis=(0, 1))])
        arrays["clean_ranges"] = np.array([plain[0].min(axis=0), plain[0].max(axis=0)])
        arrays |= _batch_norms(plain[0], labels, blocks)
        return cls(arrays | _learn_signatures(copies, labels, blocks) | _learn_features(features, labels))

    @property
    def rings(self) -> Rings:
        return Rings(*self.arrays["rings"].tolist())

    def reasons(self, signatures: np.ndarray, features: Mapping[str, np.ndarray], unit: str | None) -> list[str]:
        """Why each sample is declined, or nothing. `features` has each network's, with NaN where there are none."""
        is_near = {
            copy: _distances(with_prefix(self.arrays, f"{copy}/"), signatures) <= self.arrays[f"{copy}/limit"]
            for copy in (CLEAN, *FAULTS)
        }
        is_faulty = np.any([is_near[copy] for copy in FAULTS], axis=0)
        is_known = self._features_fit(CLEAN, features, is_near[CLEAN] | is_faulty)
        is_known |= self._features_fit("degraded", features, is_faulty & ~is_known)
        noisiness = [
            _noisiness(self.arrays[f"{n}/discriminant"], signatures) - self.arrays[f"{n}/limit"] for n in NOISES
        ]
        is_noise, plain = np.max(noisiness, axis=0) > 0, signatures[:, : len(PLAIN_MEASURES)]
        is_far = np.abs(plain - plain.clip(*self.arrays["ranges"])) > self._slack()
        beyond = plain - plain.clip(*self.arrays["clean_ranges"])
        reasons = [""] * len(plain)
        for row in np.flatnonzero(~is_known | is_noise | is_far.any(axis=1)):
            # The measures come in the order in which one explains the next, as a wrong unit explains the density.
            place = is_far[row].argmax() if is_far[row].any() else np.abs(beyond[row]).argmax()
            if is_far[row].any() or (not is_noise[row] and abs(beyond[row, place]) > np.log(LEAST_SHIFT)):
                difference = self._in_words(int(place), beyond[row, place], plain[row, place], unit)
                reasons[row] = f"it {difference.format(any='any training sample')}"
            elif is_noise[row]:
                reasons[row] = "it looks like random scatter, without the training samples' structure"
            else:
                reasons[row] = "its localizations are arranged unlike those of any class that the model knows"
        return reasons

    def _slack(self) -> np.ndarray:
        """How far beyond its range each plain measure may lie. Unlike the rest, size does not depend on the imaging."""
        slack, (groups, _) = np.full(len(PLAIN_MEASURES), np.log(FAR)), self.arrays["group_counts"]
        slack[0] = min(slack[0], np.log(1.1) + self.arrays["batch_norms"][2, 0] * (1 + 8 / groups))
        return slack

    def _features_fit(self, kind: str, features: Mapping[str, np.ndarray], candidates: np.ndarray) -> np.ndarray:
        """The mask `candidates`, less the samples whose features are known not to fit."""
        references = {network: with_prefix(self.arrays, f"features/{kind}/{network}/") for network in features}
        distances = [_distances(own, features[network][candidates]) for network, own in references.items() if own]
        fits = candidates.copy()
        if distances:
            fits[candidates] = ~(np.mean(distances, axis=0) > self.arrays[f"features/{kind}/limit"])
        return fits

    def shift(self, signatures: np.ndarray, groups: Sequence[str | None], unit: str | None) -> str | None:
        """How these samples, as a whole, differ from the training samples of every class."""
        if len(signatures) < FEWEST_FOR_SHIFT:
            return None
        (low, high, spread), (known, size) = self.arrays["batch_norms"], self.arrays["group_counts"]
        # Without groups, samples of a kind that comes in groups can be from one patient or from many.
        count = (
            len(set(groups)) if None not in groups else len(groups) if size == 1 else max(1, len(groups) / size) ** 0.5
        )
        typical = np.median(signatures[:, : len(PLAIN_MEASURES)], axis=0)
        beyond = typical - typical.clip(low, high)
        error = spread * np.sqrt(1 / count + 1 / known)
        shifted = np.flatnonzero(np.abs(beyond) > np.maximum(SHIFT_ERRORS * error, np.log(LEAST_SHIFT)))
        if not len(shifted):
            return None
        return self._in_words(shifted[0], beyond[shifted[0]], typical[shifted[0]], unit).format(
            any="a typical training sample"
        )

    def _in_words(self, place: int, beyond: float, value: float, unit: str | None) -> str:
        """With {any} for what it is compared with."""
        times, name = f"about {in_words(np.exp(abs(beyond)))} times", PLAIN_MEASURES[place]
        if name == "radius":
            size = f"is {times} as wide as {{any}}" if beyond > 0 else f"is {times} smaller than {{any}}"
            return size + (", so check its unit" if abs(beyond) > np.log(10) else "")
        if name == "density":
            density = f"is {times} as dense as {{any}}" if beyond > 0 else f"is {times} sparser than {{any}}"
            return density + (", so check its coordinates, z included" if abs(beyond) > np.log(50) else "")
        if name == "localizations":
            return (
                f"has {times} as many localizations as {{any}}"
                if beyond > 0
                else (f"has {times} fewer localizations than {{any}}")
            )
        rings = CLUSTERING_RINGS[name]
        inner, outer = np.append(0, self.rings.radii)[[rings.start, rings.stop]]
        distances = f"{in_words(inner)} to {in_words(outer)} {unit or 'units'}"
        if beyond < 0 and value < np.log(NOT_CLUSTERED):
            return f"has no clustering at {distances}, unlike {{any}}"
        return f"is {times} {'more' if beyond > 0 else 'less'} clustered at {distances} than {{any}}"


def _batch_norms(plain: np.ndarray, labels: np.ndarray, blocks: np.ndarray) -> Arrays:
    """The lowest and highest class median of each measure, and its spread between the groups of a class."""
    _, first, units = np.unique([blocks, labels], axis=1, return_index=True, return_inverse=True)
    means = np.stack([np.bincount(units, column) / np.bincount(units) for column in plain.T], axis=1)
    by_class = [means[labels[first] == label] for label in np.unique(labels)]
    medians = np.array([np.median(own, axis=0) for own in by_class])
    squares = sum(((own - own.mean(axis=0)) ** 2).sum(axis=0) for own in by_class)
    spread = np.sqrt(squares / max(len(means) - len(by_class), 1))
    return {
        "batch_norms": np.array([medians.min(axis=0), medians.max(axis=0), spread]),
        "group_counts": np.array([min(map(len, by_class)), len(plain) / len(means)]),
    }


def unfamiliar_notes(ranges: Mapping[str, Sequence[float]], measures: Mapping[str, np.ndarray]) -> list[str]:
    """The check of a model of format 1, which knows only two ranges and declines nothing. A note for each sample."""
    reasons: list[list[str]] = [[] for _ in measures["radius"]]
    for name, (low, high) in ranges.items():
        for sample in np.flatnonzero((measures[name] < low / FAR) | (measures[name] > high * FAR)):
            reasons[sample].append(f"{name} {measures[name][sample]:.4g} against {low:.4g} to {high:.4g}")
    warning = "far outside the training data, so not to be trusted: "
    return [warning + "; ".join(own) if own else "" for own in reasons]

"""Logistic models on the field's textbook statistics and on plain measures, for the network to beat."""

import numpy as np
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from clusternet_ray.graphs import GraphSet
from clusternet_ray.graphs.features import is_magnitude
from clusternet_ray.samples import Layout
from clusternet_ray.stats.profiles import QUANTILES


def cluster_summaries(graphs: GraphSet, layout: Layout) -> np.ndarray:
    """Per graph, the 10th, 50th and 90th percentile of every cluster feature that it has, and the log of their number.

    Without clusters, the percentiles are NaN.
    The spacing features count too. Otherwise a gain from them would be credited to the clusters' arrangement.
    """
    logs = np.log(np.where(graphs.features > 0, graphs.features, np.nan))
    columns = [np.where(is_magnitude(layout), logs, graphs.features)]
    if graphs.spacing is not None:
        columns.append(np.log(np.where(graphs.spacing > 0, graphs.spacing, np.nan)))
    filled = graphs.sizes > 0
    places = graphs.starts[:-1, None][filled] + (graphs.sizes[filled, None] - 1) * QUANTILES
    summaries = np.full((len(graphs), sum(part.shape[1] for part in columns), len(QUANTILES)), np.nan)
    for column, values in enumerate(np.hstack(columns).T):
        values = np.nan_to_num(values, nan=np.fmin.reduce(values, initial=1e9))  # a zero is as small as the smallest
        ordered = values[np.lexsort((values, graphs.owners))]
        summaries[filled, column] = np.interp(places, np.arange(len(ordered)), ordered)
    return np.column_stack([summaries.reshape(len(graphs), -1), np.log1p(graphs.sizes)])


def logistic_probabilities(inputs: np.ndarray, labels: np.ndarray, test: np.ndarray, fit: np.ndarray) -> np.ndarray:
    """Fit to the samples `fit` and predict those of `test`. Missing inputs take the fitted samples' mean."""
    logistic = LogisticRegression(class_weight="balanced", max_iter=2000)
    model = make_pipeline(SimpleImputer(keep_empty_features=True), StandardScaler(), logistic)
    with threadpool_limits(1):
        probabilities = model.fit(inputs[fit], labels[fit]).predict_proba(inputs[test])
    probabilities[:, 0] += 1e-12  # a tie, as when all counts are equal, is a guess here and not an unclassified sample
    return probabilities

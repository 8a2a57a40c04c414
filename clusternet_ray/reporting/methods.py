"""A methods section, written from what the study did."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from clusternet_ray.graphs.features import feature_names
from clusternet_ray.maps.projection import MINIMUM_DISTANCE, NEIGHBOURS
from clusternet_ray.readers import ReadOptions
from clusternet_ray.reporting.findings import Findings
from clusternet_ray.reporting.listings import written
from clusternet_ray.settings import Value
from clusternet_ray.stats.intervals import CROSS_VALIDATION_VARIANCE
from clusternet_ray.study.record.trial import varied_settings
from clusternet_ray.training.recipe import Recipe

REFERENCES = {
    "clusternet": "Umney O, Slaney H, Williams CJM, et al. ClusterNet: Classifying Single-Molecule Localization "
    "Microscopy Datasets with Graph-Based Deep Learning of Supracluster Structure. Small Science 5(12), e202500255 "
    "(2025). doi:10.1002/smsc.202500255",
    "tune": "Liaw R, Liang E, Nishihara R, Moritz P, Gonzalez JE, Stoica I. Tune: A Research Platform for Distributed "
    "Model Selection and Training. arXiv:1807.05118 (2018).",
    "optuna": "Akiba T, Sano S, Yanase T, Ohta T, Koyama M. Optuna: A Next-generation Hyperparameter Optimization "
    "Framework. Proceedings of KDD, 2623–2631 (2019). doi:10.1145/3292500.3330701",
    "umap": "McInnes L, Healy J, Melville J. UMAP: Uniform Manifold Approximation and Projection for Dimension "
    "Reduction. arXiv:1802.03426 (2018).",
    "subgraphx": "Yuan H, Yu H, Wang J, Li K, Ji S. On Explainability of Graph Neural Networks via Subgraph "
    "Explorations. International Conference on Machine Learning, 12241–12252 (2021).",
}
NETWORKS = {
    "invariant": "a rotation-invariant graph network of clusternet-ray's own design",
    "hcf": "ClusterNet-HCF",
    "lcf": "ClusterNet-LCF",
}
LISTED_VALUES = 8


@dataclass
class Methods:
    paragraphs: list[str] = field(default_factory=list)
    references: list[str] = field(default_factory=list)

    def cite(self, key: str) -> str:
        self.references.append(REFERENCES[key])
        return f"[{len(self.references)}]"


def methods(findings: Findings, with_importance: bool) -> Methods:
    text = Methods()
    for write in (_model, _search, _statistics):
        text.paragraphs.append(" ".join(filter(None, write(findings, text))))
    text.paragraphs.append(
        f"Standardised features were mapped with UMAP {text.cite('umap')} (up to {NEIGHBOURS} exact neighbours, "
        f"minimum distance {MINIMUM_DISTANCE}). Examples were explained with SubgraphX {text.cite('subgraphx')}, each "
        "for the network that had not been trained on it."
        + " Feature importance was measured by permuting each feature among the clusters of a fold's test samples."
        * with_importance
    )
    return text


def _model(findings: Findings, text: Methods) -> list[str]:
    study, values = findings.study, findings.best.values
    recipe, layout = Recipe.from_values(values), study.layout
    graphs, training = recipe.graphs, recipe.training
    defaults = ReadOptions().to_json()
    options = [f"{name} = {value}" for name, value in study.reading.items() if value != defaults[name]]
    clustering = recipe.clustering_values()
    method = str(clustering.pop("clustering"))
    settings = ", ".join(
        f"{name} = {written(value)}" + f" {layout.unit}" * (name == "eps" and layout.unit is not None)
        for name, value in clustering.items()
    )
    features = (
        "described by features that LocNet learned from its localizations"
        if graphs.with_points
        else f"described by its {', '.join(feature_names(layout))}"
        + " and the distances between its neighbouring localizations" * graphs.with_spacing
    )
    architecture = ", ".join(f"{name} = {written(value).lower()}" for name, value in vars(recipe.architecture).items())
    return [
        f"{len(study.samples.names):,} {'simulated ' * study.simulated}samples of {layout.dimensions}D localizations "
        f"in {len(study.classes)} classes were classified with clusternet-ray, which builds on ClusterNet "
        f"{text.cite('clusternet')}.",
        f"Files were read with the options {', '.join(options)}." * bool(options),
        f"{'In the best configuration, each' if len(findings.trials) > 1 else 'Each'} sample was clustered with "
        f"{ {'kmeans': 'k-means', 'dbscan': 'DBSCAN'}.get(method, method) } ({settings}), and clusters of fewer than "
        "three localizations were dropped.",
        f"Repeating this on random subsets of 80% of the localizations gave {graphs.views} clusterings; training drew "
        "on all of them and predictions averaged over them." * (graphs.views > 1),
        f"Each cluster was joined to its {graphs.neighbours} nearest and {features}.",
        f"The graphs were classified by {NETWORKS.get(str(values['model']), values['model'])} ({architecture}), "
        f"trained on class-balanced batches of {training.batch_size} for {training.epochs} epochs with "
        f"{'AdamW' if training.optimizer == 'adamw' else 'Adam'} (learning rate {training.learning_rate:.3g}, "
        f"{training.schedule.replace('_', '-')} schedule, weight decay {training.weight_decay:.3g}, label smoothing "
        f"{training.label_smoothing:.3g}).",
        f"The {'last weights' if training.keep == 'last' else 'weights with the lowest validation loss'} were kept"
        + ", and probabilities were calibrated by a temperature fitted to the validation set" * training.calibrate
        + ".",
    ]


def _search(findings: Findings, text: Methods) -> list[str]:
    study, summary, trials = findings.study, findings.summary, findings.trials
    reserved = int(study.samples.reserved.sum())
    sentences = [
        f"{reserved:,} samples were reserved, and took no part in training or model selection." * bool(reserved),
        f"Performance was estimated by stratified {study.folds}-fold cross-validation (seed {study.seed}), with about "
        "a fifth of each fold's remaining data used for validation.",
        f"All samples of a group ({summary['groups']} groups) stayed in the same split."
        if summary["groups"]
        else "No groups were given, so samples were treated as independent.",
    ]
    if len(trials) == 1:
        return [*sentences, "One configuration was trained."]
    searched = "; ".join(
        f"{name}: {_values([trial.values[name] for trial in trials if name in trial.values])}"
        for name in varied_settings([trial.values for trial in trials])
    )
    counts = ", ".join(f"{count} {state}" for state, count in summary["trials"].items() if count)
    return [
        *sentences,
        f"Configurations ({counts}) were run with Ray Tune {text.cite('tune')} and Optuna {text.cite('optuna')}, "
        f"varying {searched}.",
        "Each fold's test samples were predicted by the configuration with the highest AUROC on that fold's own "
        "validation set"
        + f", among trial {study.search.incumbent} and those with a clearly lower validation loss"
        * bool(study.search.incumbent)
        + "; test scores decided nothing.",
        "The search was adaptive and used the validation scores of all folds, so this estimate may be optimistic."
        * (summary["headline"] != "nested"),
    ]


def _statistics(findings: Findings, text: Methods) -> list[str]:
    summary = findings.summary
    test = summary["permutation"]
    return [
        "AUROC (the mean over classes, each against the rest) and balanced accuracy were computed from the pooled test "
        "predictions.",
        f"95% intervals are Wilson's, from a jackknife over {'groups' if summary['groups'] else 'samples'} whose "
        f"variance was multiplied by {CROSS_VALIDATION_VARIANCE:g} because the folds share training data.",
        "The reserved set was scored with the ensemble of the best configuration's networks."
        * bool(summary["reserved"]),
        "Logistic regressions served as baselines on the same folds: one on the localization count, and one that "
        "added percentiles of the cluster features.",
        "A third saw only the root-mean-square radius of each sample." * ("radius" in summary["baselines"]),
        f"The permutation test shuffled labels {test['permutations']} times {test['shuffled']} against the fixed test "
        "predictions, with its spread widened likewise; it repeated neither the training nor the search.",
    ]


def _values(values: Sequence[Value]) -> str:
    distinct = [written(value) for value in sorted(set(values))]
    return ", ".join(distinct) if len(distinct) <= LISTED_VALUES else f"{distinct[0]} to {distinct[-1]}"

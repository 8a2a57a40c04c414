"""`export`: a trial as a self-contained classifier."""

import os
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Final

import numpy as np
import torch

from clusternet_ray.classifier import DESCRIPTION, Classifier
from clusternet_ray.errors import InputError
from clusternet_ray.messages import Progress
from clusternet_ray.model_card import caution
from clusternet_ray.samples import Row, samples_of
from clusternet_ray.storage import claim_folder, is_whole, local_path, write_bytes
from clusternet_ray.study.choice import preferred_trial
from clusternet_ray.study.compute.jobs import fit_here
from clusternet_ray.study.folder import SUMMARY, Study, Trial, cut_outward_links, is_writable
from clusternet_ray.study.graph_cache import load_graphs
from clusternet_ray.study.results import read_summary, score_reserved, trial_classifier
from clusternet_ray.study.scoring import first_views, out_of_fold
from clusternet_ray.study.spaces import space_text
from clusternet_ray.study.tracking.registry import register_model
from clusternet_ray.study.tracking.stores import Store
from clusternet_ray.training.fit import torch_threads
from clusternet_ray.training.splits import TRAINING
from clusternet_ray.trust import TrainingSet, with_trust

STUDY_SCORES: Final = ("verdict", "headline", "auroc", "balanced_accuracy", "samples", "groups", "trials")


def export(
    study: Path | str,
    out: Path | str,
    *,
    trial: int | None = None,
    fold: int | None = None,
    refit: bool = False,
    register: str | None = None,
    tracking_uri: str | None = None,
    progress: Progress | None = None,
) -> Classifier:
    """Write the best trial's folds as an ensemble into the folder `out`, with its settings as a reusable space.

    Args:
        trial: Another trial than the one that validation prefers.
        fold: That fold's network alone.
        refit: The paper's final model instead: one network trained on 80% and validated on 20% of what is not reserved.
        register: Also add the model to MLflow's registry under this name.
        tracking_uri: The MLflow server to register it on, else MLFLOW_TRACKING_URI, else the study's own database.
    """
    record, folder, progress = Study.open(study), local_path(out, "--out"), progress or Progress()
    trials = record.trials()
    chosen, is_best = _choose(record, trials, trial)
    if fold is not None and refit:
        raise InputError("--fold and --refit each choose the network. Give one of the two.")
    if fold is not None and not 0 <= fold < record.folds:
        raise InputError(f"--fold must be from 0 to {record.folds - 1}.")
    if tracking_uri and not register:
        raise InputError("--tracking-uri names the server that --register adds the model to. Add --register NAME.")
    if register and not Store.of(record, tracking_uri).server and not is_writable(record.folder):
        raise InputError(
            f"{record.folder} may only be read, so --register cannot add the model to its database. "
            "Name an MLflow server with --tracking-uri, or use a copy of the study."
        )
    claim_folder(folder, "model", private=False)
    if (folder / DESCRIPTION).exists():
        progress.say(f"Replacing the model in {folder}.")
    if any(other.state == "unfinished" for other in trials):
        progress.say("The study has unfinished trials, so its best one may still change.")
    if refit:
        progress.say(f"Fitting the final network of trial {chosen.number}.")
        classifier = _refitted(record, chosen)
    else:
        classifier = trial_classifier(record, chosen, None if fold is None else [fold])

    classifier = with_trust(classifier, _training_set(record, chosen, classifier), progress)

    study_scores: dict[str, object] | None = None
    reserved = None
    if (record.folder / SUMMARY).exists():
        summary = read_summary(record)
        study_scores = {}
        for key in STUDY_SCORES:
            study_scores[key] = summary[key]
        # Scoring every trial or fold that is exported would let the reserved set choose among them.
        if summary["reserved"] and summary["best_trial"] == chosen.number and fold is None:
            reserved = score_reserved(record, classifier)[0] if refit else summary["reserved"]
    provenance = {
        "study": record.name,
        "data_fingerprint": record.fingerprint,
        "simulated": record.simulated,
        "trial": chosen.number,
        "is_best": is_best,
        "study_scores": study_scores,
        "trial_scores": chosen.mean_scores(),
        "reserved_scores": reserved,
        "versions": chosen.folds[0]["versions"],
    }
    classifier = replace(classifier, provenance=provenance)
    if warning := caution(provenance):
        progress.say(warning)
    write_bytes(folder / "space.yaml", space_text(chosen.values, "This model's settings, for --space.").encode())
    classifier.save(folder)
    if register:
        with Store.of(record, tracking_uri).where_writable() as store:
            store.mention_earlier_server(progress)
            registered = register_model(store, chosen, classifier, register)
        progress.say(f"Registered in MLflow as {registered}.")
        for package, number in chosen.plugin_packages().items():
            progress.say(f"The model uses a plug-in. Install {package} {number} wherever it is loaded.")
    return classifier


def _training_set(study: Study, trial: Trial, classifier: Classifier) -> TrainingSet:
    known, cohort, recipe = np.flatnonzero(~study.splits.reserved), study.cohort, classifier.recipe
    folds = {
        name: study.all_folds if name == "final" else int(name.removeprefix("fold-")) for name in classifier.weights
    }
    digests = [cohort.usable[number].digest for number in known]
    if not all(digests):  # format 1 did not keep them
        digests = np.concatenate([own for _, own in cohort.map(_digests, runner=map)])[known].tolist()
    degraded = replace(recipe.degraded_graphs, views=1) if recipe.degraded_graphs else None
    return TrainingSet(
        lambda numbers: cohort.load(known[list(numbers)]),
        digests,
        cohort.localizations[known],
        study.splits.labels[known],
        study.splits.blocks[known],
        study.rings,
        first_views(study, trial).select(known),
        load_graphs(study, degraded).select(known) if degraded else None,
        {name: study.splits.roles[fold, known] != TRAINING for name, fold in folds.items()},
        out_of_fold(study, [trial] * study.all_folds)[0].probabilities,
    )


def _digests(rows: list[Row]) -> list[str]:
    return [sample.digest for sample in samples_of(rows)]


def _refitted(study: Study, trial: Trial) -> Classifier:
    """The final network is kept in the study for the next export, unless the study may only be read."""
    with TemporaryDirectory() as scratch, torch_threads(1):
        if is_writable(study.folder) and os.access(trial.folder, os.W_OK):
            cut_outward_links(study.folder)
        elif not is_whole(trial.fold_path(study.all_folds)):
            trial = replace(trial, folder=Path(scratch))
        fit_here(study, trial, [study.all_folds], "cuda" if torch.cuda.is_available() else "cpu")
        return trial_classifier(study, trial, [study.all_folds])


def _choose(study: Study, trials: list[Trial], number: int | None) -> tuple[Trial, bool]:
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        raise InputError(f"{study.folder} has no complete trial yet. Let its sweep finish, or run it again.")
    for path in (trial.fold_path(fold) for trial in complete for fold in range(study.all_folds)):
        if not is_whole(path):
            raise InputError(f"{path} is missing or damaged. Run the sweep again, which fits just that fold anew.")
    best = preferred_trial(study, complete)
    if number is None:
        return best, True
    chosen = next((trial for trial in trials if trial.number == number), None)
    if chosen is None or chosen.state != "complete":
        problem = f"is {chosen.state}" if chosen else "does not exist"
        raise InputError(f"Trial {number} {problem}. List the complete ones: clusternet trials {study.folder}")
    return chosen, chosen is best

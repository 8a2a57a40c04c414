"""`export`: a trial as a self-contained classifier."""

from dataclasses import replace
from pathlib import Path

import torch

from clusternet_ray.classifier import DESCRIPTION, Classifier
from clusternet_ray.errors import InputError
from clusternet_ray.progress import Progress
from clusternet_ray.storage import claim_folder, is_whole, write_bytes
from clusternet_ray.study.compute.jobs import fit_trial
from clusternet_ray.study.record.study import SUMMARY, Study
from clusternet_ray.study.record.trial import Trial
from clusternet_ray.study.results.choice import preferred_trial
from clusternet_ray.study.results.ensemble import score_reserved, trial_classifier
from clusternet_ray.study.search.space_file import space_text
from clusternet_ray.training.threads import torch_threads

STUDY_SCORES = ("headline", "auroc", "balanced_accuracy", "samples", "groups", "trials")


def export(
    study: Path | str,
    out: Path | str,
    *,
    trial: int | None = None,
    fold: int | None = None,
    refit: bool = False,
    register: str | None = None,
    progress: Progress | None = None,
) -> Classifier:
    """Write the best trial's folds as an ensemble into the folder `out`, with its settings as a reusable space.

    Args:
        trial: Another trial than the one that validation prefers.
        fold: That fold's network alone.
        refit: The paper's final model instead: one network trained on 80% and validated on 20% of what is not reserved.
        register: Also add the model to MLflow's registry under this name.
    """
    record, folder, progress = Study.open(study), Path(out), progress or Progress()
    trials = record.trials()
    chosen, is_best = _choose(record, trials, trial)
    if fold is not None and refit:
        raise InputError("--fold and --refit each choose the network. Give one of the two.")
    if fold is not None and not 0 <= fold < record.folds:
        raise InputError(f"--fold must be from 0 to {record.folds - 1}.")
    claim_folder(folder, "model", private=False)
    if (folder / DESCRIPTION).exists():
        progress.say(f"Replacing the model in {folder}.")
    if any(other.state == "unfinished" for other in trials):
        progress.say("The study has unfinished trials, so its best one may still change.")
    if refit:
        progress.say(f"Fitting the final network of trial {chosen.number}.")
        with torch_threads(1):
            fit_trial(record, chosen, [record.folds], "cuda" if torch.cuda.is_available() else "cpu")
    classifier = trial_classifier(record, chosen, [record.folds] if refit else None if fold is None else [fold])

    summary = record.summary() if (record.folder / SUMMARY).exists() else None
    reserved = None
    # Scoring every trial or fold that is exported would let the reserved set choose among them.
    if summary and summary["reserved"] and summary["best_trial"] == chosen.number and fold is None:
        reserved = score_reserved(record, classifier)[0] if refit else summary["reserved"]
    provenance = {
        "study": record.name,
        "data_fingerprint": record.fingerprint,
        "simulated": record.simulated,
        "trial": chosen.number,
        "is_best": is_best,
        "study_scores": summary and {key: summary[key] for key in STUDY_SCORES},
        "trial_scores": chosen.mean_scores(),
        "reserved_scores": reserved,
        "versions": chosen.folds[0]["versions"],
    }
    classifier = replace(classifier, provenance=provenance)
    write_bytes(folder / "space.yaml", space_text(chosen.values, "This model's settings, for --space.").encode())
    classifier.save(folder)
    if register:
        from clusternet_ray.study.tracking.registry import register_model

        progress.say(f"Registered in MLflow as {register_model(record, chosen, folder, register)}.")
    return classifier


def _choose(study: Study, trials: list[Trial], number: int | None) -> tuple[Trial, bool]:
    complete = [trial for trial in trials if trial.state == "complete"]
    if not complete:
        raise InputError(f"{study.folder} has no complete trial yet. Let its sweep finish, or run it again.")
    for path in (trial.fold_path(fold) for trial in complete for fold in range(study.folds)):
        if not is_whole(path):
            raise InputError(f"{path} is missing or damaged. Run the sweep again, which fits just that fold anew.")
    best = preferred_trial(study, complete)
    chosen = best if number is None else next((trial for trial in complete if trial.number == number), None)
    if chosen is None:
        state = next((f"is {trial.state}" for trial in trials if trial.number == number), "does not exist")
        raise InputError(f"Trial {number} {state}. List the complete ones: clusternet trials {study.folder}")
    return chosen, chosen is best

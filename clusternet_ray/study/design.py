"""A new study's classes and splits, and the check that a resumed one still has the same."""

import itertools
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from clusternet_ray.cohort import Cohort
from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.messages import counted, listed
from clusternet_ray.readers.options import ReadOptions
from clusternet_ray.storage import fingerprint, is_whole, write_table
from clusternet_ray.study.folder import DESCRIPTION, SAMPLES, Splits, Study
from clusternet_ray.study.spaces import Space
from clusternet_ray.training.checks import find_copies, naming_problems, scale_notes, training_problems
from clusternet_ray.training.splits import (
    DEFAULT_FOLDS,
    FEWEST_FOLDS,
    ROLE_NAMES,
    assign_roles,
    fewest_blocks,
    number_blocks,
    reserve,
)

FOLDER_GROUPS = "Groups are taken from the subfolders; a manifest or --independent changes that"
# With fewer groups in a class, the luck of one split shows in the scores. Up to these sizes, more splits are cheap.
FEW_GROUPS, REPEATS = 10, 3
CHEAP_SAMPLES, CHEAP_TRIALS = 1000, 5


def reading_for(folder: Path, given: ReadOptions) -> ReadOptions:
    """A study that was made before beads were looked for goes on reading its files as it did."""
    predates = (folder / DESCRIPTION).exists() and "keep_beads" not in Study.open(folder).reading
    return replace(given, keep_beads=True) if predates else given


def open_study(
    folder: Path, cohort: Cohort, space: Space, seed: int | None, folds: int | None, repeats: int | None
) -> Study:
    """Create the study of a cohort that has been copied into it, or resume it.

    None stands for what suits the data or, on resuming, for what the study was made with.
    """
    old = Study.open(folder) if (folder / DESCRIPTION).exists() else None
    if old:
        seed = old.seed if seed is None else seed
        folds, repeats = folds or old.folds, repeats or old.repeats
        space = replace(space, reserved=space.reserved or old.reserved_per_class)
    # The model must repeat the steps that samples went through before they came here. A study keeps what it recorded.
    reading = cohort.options
    if not old or ReadOptions.from_json(old.reading) != reading:
        reading = reading.with_shared_steps([row.steps for row in cohort.usable])
    study, splits = _design(folder, cohort, reading, space, seed or 0, folds, repeats)
    if old:
        changes = _changed_settings(old, study)
        if old.fingerprint != study.fingerprint:
            changes += _changed_samples(old, cohort, splits)
            changes = changes or ["the samples come in another order"]
        if changes:
            raise InputError(
                f"{folder} was made from other input, and is left as it is: {'; '.join(changes)}. "
                "Undo that to resume it, or choose a new --out."
            )
        old.shards = study.shards
        study = old
    if not old or not is_whole(folder / SAMPLES):
        study.save_samples(cohort, splits)
        header = ["sample", "label", "group", *(f"fold_{fold}" for fold in range(study.all_folds))]
        labels = [study.classes[label] for label in splits.labels]
        roles = ROLE_NAMES[splits.roles[:-1]].tolist()
        write_table(folder / "splits.csv", header, zip(cohort.names, labels, cohort.groups, *roles, strict=True))
    elif study.cohort.batches != cohort.batches:  # they bear on the verdict alone, so no training is lost
        study.save_samples(cohort, study.splits)
    study.save()
    return Study.open(folder)


def _design(
    folder: Path, cohort: Cohort, reading: ReadOptions, space: Space, seed: int, folds: int | None, repeats: int | None
) -> tuple[Study, Splits]:
    rows = cohort.usable
    cohort.settle_layout()
    problems = list(dict.fromkeys(cohort.doubts + cohort.problems))
    if not rows:
        raise_problems("The data cannot be used", problems or ["There are no samples to train on."])
    classes = sorted({row.label or "" for row in rows})
    numbers = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers[row.label or ""] for row in rows])
    copies = find_copies(rows)
    blocks = number_blocks(cohort.groups, copies)
    reserved = np.array([row.reserved for row in rows])
    if space.reserved and not reserved.any():
        reserved = reserve(labels, blocks, space.reserved, seed)
    for problem in naming_problems(rows) + training_problems(rows, copies, blocks, reserved, folds or FEWEST_FOLDS):
        if " group" in problem and _has_folder_groups(cohort):
            problem += f" {FOLDER_GROUPS}."
        problems.append(problem)
    raise_problems("The data cannot be used", problems)

    fewest = fewest_blocks(labels[~reserved], blocks[~reserved])
    plans = itertools.product(
        [folds] if folds else [min(DEFAULT_FOLDS, fewest), min(DEFAULT_FOLDS, fewest + 1)],
        [repeats] if repeats else [REPEATS, 1] if fewest < FEW_GROUPS and _is_cheap(space, len(rows)) else [1],
    )
    folds, repeats, roles = _first_possible(list(plans), partial(assign_roles, labels, blocks, reserved, seed=seed))
    checksums = [row.checksum for row in rows]
    study = Study(
        folder,
        uuid.uuid4().hex,
        folder.name,
        seed,
        folds,
        space.reserved,
        classes,
        cohort.layout,
        reading.to_json(),
        fingerprint([cohort.names, checksums, classes, labels.tolist(), cohort.groups, reserved.tolist()]),
        any(row.simulated for row in rows),
        _notes(cohort, copies),
        list(Counter(row.shard for row in rows).items()),
        repeats=repeats,
    )
    return study, Splits(labels, blocks, roles)


def _first_possible(plans: list[tuple[int, int]], assign: Callable[..., np.ndarray]) -> tuple[int, int, np.ndarray]:
    """With very few samples, some splits leave a fold without a class to train on."""
    for folds, repeats in plans[:-1]:
        with suppress(InputError):
            return folds, repeats, assign(folds=folds, repeats=repeats)
    folds, repeats = plans[-1]
    return folds, repeats, assign(folds=folds, repeats=repeats)


def _is_cheap(space: Space, samples: int) -> bool:
    is_short = 0 < space.trials <= CHEAP_TRIALS or space.size() <= CHEAP_TRIALS
    return is_short and samples <= CHEAP_SAMPLES and not any(model.is_large for model in space.models())


def _has_folder_groups(cohort: Cohort) -> bool:
    return not cohort.options.independent and any(source.folder for source in cohort.sources)


def _notes(cohort: Cohort, copies: list[list[int]]) -> list[str]:
    """Those on the whole data, then those on each source, then those on copies."""
    notes = scale_notes(cohort.usable) + cohort.notes_on_files
    if _has_folder_groups(cohort):
        notes.append(FOLDER_GROUPS)
    if 0 < (missing := cohort.batches.count(None)) < len(cohort.batches):
        notes.append(f"No batch is given for {counted(missing, 'sample')}, which count as one batch of their own")
    on_sources = {note for row in cohort.rows for note in row.notes}
    notes += [note for note in cohort.notes if note not in on_sources]
    for row in cohort.rows:
        notes += row.notes
        if row.missing:
            notes.append(f"Left out: {row.name} {row.missing}")
    for same in copies:
        notes.append(f"{listed([cohort.names[number] for number in same], 4)} are copies, and stay in one split")
    return notes


def _changed_settings(old: Study, new: Study) -> list[str]:
    before, now = _settings(old), _settings(new)
    return [f"{name} was {was} and is now {now[name]}" for name, was in before.items() if was != now.get(name, was)]


def _settings(study: Study) -> dict[str, object]:
    return {
        "the seed": study.seed,
        "the number of folds": study.folds,
        "the number of repeats": study.repeats,
        "reserved": study.reserved_per_class,
        **{f"the data's {name}": value for name, value in vars(study.layout).items()},
        **{f"the option {name}": value for name, value in study.reading.items()},
    }


def _changed_samples(old: Study, cohort: Cohort, splits: Splits) -> list[str]:
    before, now = _by_name(old.cohort, old.splits), _by_name(cohort, splits)
    found = {"new samples": now.keys() - before.keys(), "missing samples": before.keys() - now.keys()}
    kept = before.keys() & now.keys()
    for what in ("localizations", "label", "group", "reserved set"):
        found[f"changed {what}"] = {name for name in kept if before[name][what] != now[name][what]}
    return [f"{what} ({listed(sorted(names), 3)})" for what, names in found.items() if names]


def _by_name(cohort: Cohort, splits: Splits) -> dict[str, dict[str, object]]:
    return {
        row.name: {"localizations": row.checksum, "label": row.label, "group": row.group, "reserved set": reserved}
        for row, reserved in zip(cohort.usable, splits.reserved, strict=True)
    }

"""A new study's classes and splits, and the check that a resumed one still has the same."""

import uuid
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from clusternet_ray.errors import InputError, raise_problems
from clusternet_ray.messages import listed
from clusternet_ray.readers import ReadOptions, common_layout
from clusternet_ray.storage import fingerprint, is_whole, write_table
from clusternet_ray.study.folder import DESCRIPTION, SAMPLES, SampleTable, Study
from clusternet_ray.study.localizations import FOLDER_GROUPS, Intake
from clusternet_ray.training.checks import find_copies, naming_problems, scale_notes, training_problems
from clusternet_ray.training.splits import DEFAULT_FOLDS, ROLE_NAMES, assign_roles, number_blocks, reserve


def open_study(
    folder: Path, intake: Intake, reading: ReadOptions, seed: int | None, folds: int | None, reserved_per_class: int
) -> Study:
    """Create the study or resume it. On resuming, None and 0 stand for what the study was made with."""
    old = Study.open(folder) if (folder / DESCRIPTION).exists() else None
    seed = seed if seed is not None else old.seed if old else 0
    folds = folds or (old.folds if old else DEFAULT_FOLDS)
    reserved_per_class = reserved_per_class or (old.reserved_per_class if old else 0)
    # The model must repeat the steps that samples went through before they came here. A study keeps what it recorded.
    if not old or old.reading != reading.to_json():
        reading = reading.with_shared_steps([entry.steps for entry in intake.entries])
    new, table = _design(folder, intake, reading, seed, folds, reserved_per_class)
    if old:
        if changes := _changes(old, new, table):
            raise InputError(
                f"{folder} was made from other input, and is left as it is: {'; '.join(changes)}. "
                "Undo that to resume it, or choose a new --out."
            )
        old.shards = new.shards
    if not old or not is_whole(folder / SAMPLES):
        table.save(folder / SAMPLES)
        header = ["sample", "label", "group", *(f"fold_{fold}" for fold in range(folds))]
        labels = [new.classes[label] for label in table.labels]
        columns = (table.names, labels, table.groups, *ROLE_NAMES[table.roles[:folds]].tolist())
        write_table(folder / "splits.csv", header, zip(*columns, strict=True))
    (old or new).save()
    return old or new


def _design(
    folder: Path, intake: Intake, reading: ReadOptions, seed: int, folds: int, reserved_per_class: int
) -> tuple[Study, SampleTable]:
    entries = intake.entries
    if not entries:
        raise_problems("The data cannot be used", intake.problems or ["There are no samples to train on."])
    layout, disagreements = common_layout([entry.name for entry in entries], [entry.layout for entry in entries])
    classes = sorted({entry.label or "" for entry in entries})
    numbers = {name: number for number, name in enumerate(classes)}
    labels = np.array([numbers[entry.label or ""] for entry in entries])
    groups = [entry.group for entry in entries]
    copies = find_copies(entries)
    blocks = number_blocks(groups, copies)
    reserved = np.array([entry.reserved for entry in entries])
    if reserved_per_class and not reserved.any():
        reserved = reserve(labels, blocks, reserved_per_class, seed)
    obstacles = naming_problems(entries) + training_problems(entries, copies, blocks, reserved, folds)
    if FOLDER_GROUPS in intake.notes:
        obstacles = [f"{problem} {FOLDER_GROUPS}." if " group" in problem else problem for problem in obstacles]
    raise_problems("The data cannot be used", intake.problems + disagreements + obstacles)

    table = SampleTable(
        [entry.name for entry in entries],
        groups,
        [entry.content for entry in entries],
        labels,
        blocks,
        assign_roles(labels, blocks, reserved, folds, seed),
        np.array([entry.localizations for entry in entries]),
        np.array([entry.radius for entry in entries]),
    )
    shards: dict[str, int] = defaultdict(int)
    for entry in entries:
        shards[entry.shard] += 1
    copy_notes = [f"{listed([table.names[n] for n in c], 4)} are copies, and stay in one split" for c in copies]
    study = Study(
        folder,
        uuid.uuid4().hex,
        folder.name,
        seed,
        folds,
        reserved_per_class,
        classes,
        layout,
        reading.to_json(),
        fingerprint([table.names, table.contents, classes, labels.tolist(), groups, reserved.tolist()]),
        any(entry.simulated for entry in entries),
        scale_notes(entries) + intake.notes + copy_notes,
        list(shards.items()),
    )
    return study, table


def _changes(old: Study, new: Study, table: SampleTable) -> list[str]:
    before, now = (
        {"the seed": s.seed, "the number of folds": s.folds, "reserved": s.reserved_per_class}
        | {f"the data's {name}": value for name, value in vars(s.layout).items()}
        | {f"the option {name}": value for name, value in s.reading.items()}
        for s in (old, new)
    )
    changes = [f"{name} was {was} and is now {now[name]}" for name, was in before.items() if was != now.get(name, was)]
    if old.fingerprint == new.fingerprint:
        return changes
    was, is_now = _by_name(old.samples, old.classes), _by_name(table, new.classes)
    found = {"new samples": is_now.keys() - was.keys(), "missing samples": was.keys() - is_now.keys()}
    for column, what in enumerate(("localizations", "label", "group", "reserved set")):
        found[f"changed {what}"] = {n for n in was.keys() & is_now.keys() if was[n][column] != is_now[n][column]}
    changes += [f"{what} ({listed(sorted(names), 3)})" for what, names in found.items() if names]
    return changes or ["the samples come in another order"]


def _by_name(table: SampleTable, classes: Sequence[str]) -> dict[str, tuple[object, ...]]:
    rows = zip(table.contents, (classes[label] for label in table.labels), table.groups, table.reserved, strict=True)
    return dict(zip(table.names, rows, strict=True))

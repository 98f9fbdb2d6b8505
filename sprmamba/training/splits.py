"""Dividing cases into splits and folds, so that a surgeon or a patient stays in one."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

from sprmamba_runtime.errors import SprmError, listed

SPLITS = ("train", "val", "test")


def group_of(name: str, pattern: str | None) -> str:
    """What the pattern's parentheses, or else all of it, match in a case's name."""
    if pattern is None:
        return name
    try:
        match = re.search(pattern, name)
    except re.error as error:
        raise SprmError(f"--group {pattern} is not a regular expression ({error})") from error
    parts = (match.groups("") or [match[0]]) if match else []
    if not any(parts):
        raise SprmError(f"--group {pattern} finds nothing in the name {name}")
    return " ".join(parts).casefold()


def divided_groups(placed: Iterable[tuple[str, str]]) -> list[str]:
    """From each case's group and split, a message for each group that is in several splits."""
    splits: dict[str, set[str]] = {}
    for group, split in placed:
        splits.setdefault(group, set()).add(split)
    return [
        f"the group {group} has cases in {' and '.join(sorted(own, key=SPLITS.index))}"
        for group, own in splits.items()
        if len(own) > 1
    ]


def draw_splits(groups: Mapping[str, str], with_test: bool, seed: int) -> dict[str, str]:
    """From each case's group to its split.

    A fifth of the groups are for validation and, of five or more, a fifth for the test.
    """
    order = _shuffled(groups, seed)
    if len(order) < 2:
        raise SprmError(
            f"training needs at least two cases or groups, and has only {listed(order)}: "
            "one is kept for validation"
        )
    fifth = max(1, len(order) // 5)
    held = ["val"] * fifth
    if with_test and len(order) >= 5:
        held += ["test"] * fifth
    splits = dict(zip(order, held, strict=False))
    return {case: splits.get(group, "train") for case, group in groups.items()}


def draw_folds(groups: Mapping[str, str], count: int, seed: int) -> list[dict[str, str]]:
    """Each case's split in each fold. Every case is in the test split of exactly one fold."""
    order = _shuffled(groups, seed)
    needed = max(count, 4 if count == 2 else 3)  # each fold also trains and validates
    if len(order) < needed:
        raise SprmError(f"--folds {count} needs {needed} cases or groups, not {len(order)}")
    folds = []
    for number in range(count):
        tested = order[number::count]
        others = {case: group for case, group in groups.items() if group not in tested}
        folds.append(dict.fromkeys(groups, "test") | draw_splits(others, False, seed + number))
    return folds


def _shuffled(groups: Mapping[str, str], seed: int) -> list[str]:
    distinct = list(dict.fromkeys(groups.values()))
    return [distinct[i] for i in np.random.default_rng(seed).permutation(len(distinct))]

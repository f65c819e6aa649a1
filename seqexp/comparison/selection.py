"""Choose among groups: the baseline that the user names, and each group's best value of the tuned keys."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from seqexp.comparison.groups import DIGEST_KEYS, Group, cost
from seqexp.config.components import unknown_key
from seqexp.config.settings import bare_key, format_settings, format_value
from seqexp.errors import UserError
from seqexp.tracking.records import TUNED_TAG, Record


class Baseline:
    """The settings by which `baseline=` names a group, as in "cell=lstm carry=stateful"."""

    def __init__(self, text: str) -> None:
        before, *parts = re.split(r"(?:^|[\s,]+)(\+*[A-Za-z_][\w./]*)=", text.strip())
        if before or not parts:
            raise UserError(f"baseline={text}: name it by its settings, as in baseline='cell=lstm'.")
        self.text = text
        self.wanted = dict(zip(map(bare_key, parts[::2]), parts[1::2], strict=True))

    def among(self, groups: Sequence[Group]) -> list[Group]:
        """The groups that have these settings."""
        return [group for group in groups if all(_has(group, *setting) for setting in self.wanted.items())]

    def one_of(self, ranked: Sequence[Group]) -> Group:
        """The baseline itself."""
        found = self.among(ranked)
        if len(found) == 1:
            return found[0]
        problem = f"{len(found)} groups have these settings" if found else "no ranked group has these settings"
        names = [format_settings(group.settings) or "the only one" for group in found or ranked]
        if len(names) > 12:
            names[12:] = ["…"]
        raise UserError(f"baseline={self.text}: {problem}. Choose from {'; '.join(names)}.")


def tuned_keys(
    groups: Sequence[Group], given: Sequence[str] | None, baseline: Baseline | None, plotted: Sequence[str] = ()
) -> list[str]:
    """Those given, or else those that the sweep tuned or the baseline leaves open, unless they are `plotted`."""
    varying = list(dict.fromkeys(key for group in groups for key in group.settings))
    known = {key for group in groups for key in group.parameters}
    if unknown := [key for key in given or () if key not in known]:
        raise UserError(f"tune: {unknown_key(unknown[0], known)}")
    if given is None:
        given = [key for group in groups for record in group.records for key in _tagged(record)]
        if not given and baseline:
            named = baseline.among(groups)
            given = [key for key in varying if len({format_value(group.settings.get(key)) for group in named}) > 1]
            given = [key for key in given if key not in DIGEST_KEYS]  # an edit is no setting
        given = [key for key in given if key not in plotted]
    return [key for key in varying if key in given]


def best_tuned(groups: Sequence[Group], tuned: Sequence[str]) -> list[Group]:
    """Of the groups that differ only in the `tuned` keys, the one with the best validation objective."""
    candidates: dict[str, list[Group]] = {}
    for group in groups:
        untuned = {key: value for key, value in group.settings.items() if key not in tuned}
        candidates.setdefault(format_settings(untuned), []).append(group)
    chosen = []
    for tried in candidates.values():
        if runs := validation_runs(tried):
            best = min(runs, key=lambda group: cost(runs[group], runs[group][0].objective))
            chosen.append(replace(best, tried=tried))
        elif any(group.scored for group in tried):
            raise UserError(f"{', '.join(tuned)} cannot be tuned: the runs have no validation score. Give tune=[].")
        else:
            chosen += tried
    return chosen


def validation_runs(tried: Sequence[Group]) -> dict[Group, list[Record]]:
    """The runs on which each setting is judged: those of the seeds that all have, if there are any.

    A best setting that was repeated has more seeds than the rest, so its overall mean is not comparable with theirs.
    """
    runs = {group: [run for run in group.scored if run.score(run.objective) is not None] for group in tried}
    runs = {group: scored for group, scored in runs.items() if scored}
    seeds = [{run.parameters.get("seed") for run in scored} for scored in runs.values()]
    shared = set.intersection(*seeds) if seeds else set()
    return {
        group: [run for run in scored if run.parameters.get("seed") in shared] or scored
        for group, scored in runs.items()
    }


def _tagged(record: Record) -> list[str]:
    with suppress(ValueError, TypeError):
        return list(json.loads(record.tags.get(TUNED_TAG, "[]")))
    return []


def _has(group: Group, key: str, text: str) -> bool:
    """However the value is written: 1e-2 for 0.01, true for True, [8,4] for [8, 4]."""
    logged = group.parameters.get(key)
    if logged is None:
        return False
    with suppress(ValueError):
        return float(logged) == float(text)
    in_yaml = {"None": "null", "True": "true", "False": "false"}.get(logged)
    forms = {logged, in_yaml, format_value(group.settings.get(key, logged))}
    return text in forms or text.strip("'\"") in forms

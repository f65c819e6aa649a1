"""A loss for each token means nothing between tokenizers: the one with the shorter tokens would always win."""

from __future__ import annotations

from collections.abc import Sequence

from seqexp.base.messages import log
from seqexp.errors import UserError
from seqexp.runs import migrate
from seqexp.tracking.records import Record

_PER_TOKEN = ("loss", "perplexity", "bits_per_character", "baseline/unigram")
_KEYS = ("data.level", "data.tokenizer", "data.max_vocabulary", "data.min_count")


def comparable_metric(metric: str, runs: Sequence[Record], was_asked: bool) -> str:
    """`metric`, or bits per byte in its place if the runs' tokenizers differ. One that `was_asked` for is refused."""
    if not _misleads(metric, runs):
        return metric
    per_byte = f"{metric.partition('/')[0]}/bits_per_byte"
    cause = f"The runs have different tokenizers, so {metric} cannot rank them."
    if any(run.score(per_byte) is None for run in runs if run.score(metric) is not None):
        raise UserError(
            f"{cause} {per_byte} could, but not all have it: it needs held-out text, and tokens that give that back "
            "exactly, which words and unknown characters do not. Compare the runs of one tokenizer."
        )
    if was_asked:
        raise UserError(f"{cause} Use metric={per_byte}.")
    log.info(f"The runs have different tokenizers, so they are ranked by {per_byte}.")
    return per_byte


def check_tuning(tried: Sequence[Record]) -> None:
    """Refuse to choose among tokenizers by an objective that is a loss for each token."""
    if tried and _misleads(tried[0].objective, tried):
        raise UserError(
            f"The tuned runs have different tokenizers, so their objective, {tried[0].objective}, cannot choose among "
            "them. Train them with trainer.objective=bits_per_byte, or give tune=[]."
        )


def _misleads(metric: str, runs: Sequence[Record]) -> bool:
    """Whether `metric` is a loss for each token, and the language models among `runs` have different tokenizers."""
    split, _, name = metric.partition("/")
    models = [run for run in runs if run.score("train/perplexity") is not None and run.score(metric) is not None]
    scored_ids = {run.checksums.get("valid" if split == "best" else split) for run in models}
    return name.startswith(_PER_TOKEN) and len(scored_ids) > 1 and len(set(map(_tokenizer, models))) > 1


def _tokenizer(run: Record) -> tuple[str | None, ...]:
    """Its keys. Sub-words also depend on the text that they were learned from, or on a file that may be edited."""
    parameters = migrate.parameters(run.parameters, run.tags, run.format)
    has_subwords = parameters.get("data.level") == "bpe" or parameters.get("data.tokenizer", "None") != "None"
    return *(parameters.get(key, "None") for key in _KEYS), run.checksums.get("train") if has_subwords else None

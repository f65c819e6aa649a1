"""Learn a byte-level BPE (Sennrich et al., 2016). `tokenizers` applies one, but has no trainer."""

from __future__ import annotations

import heapq
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from itertools import pairwise

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers

from seqexp.data.vocabulary.subwords import END_OF_TEXT, Subwords
from seqexp.errors import UserError

_WORDS = r" ?[^\x00-@\[-`{-\x7f]{1,32}| ?[0-9]{1,3}| ?[!-/:-@\[-`{-~]{1,32}|[ \t]{1,32}|[\x00-\x7f]"
"""No token crosses these: letters of any script, digits, punctuation, spaces, a line's end.

It names no Unicode class, so that Python's engine, which learns, and Rust's, which encodes, cut alike.
"""
_MOST_BYTES = 1 << 20
"""Of the distinct words that are learned from, the commonest first. It bounds the time and the memory."""
_BYTES_A_TOKEN, _DEFAULT_SIZES = 1_000, (512, 8_192)
"""By default there is a token for so many bytes of text, within these limits."""

Pair = tuple[str, str]


def learn_bpe(texts: Iterable[str], size: int | None, min_count: int, documents: bool) -> Subwords:
    """The 256 bytes, an end of text, and merges up to `size` tokens in all. The commonest token has the id 0."""
    if size is not None and size < 257:
        raise UserError(f"data.max_vocabulary={size} is too small for a BPE, which has 257 tokens before any merge.")
    counts: Counter[str] = Counter()
    for text in texts:
        counts.update(re.findall(_WORDS, text))
    letters = _byte_letters()
    words: dict[str, int] = {}
    kept = total = 0
    for word, count in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        spelled = word.encode().decode("latin-1").translate(letters)
        total += count * len(spelled)
        if kept < _MOST_BYTES:
            words[spelled] = count
            kept += len(spelled)
    size = size or min(max(total // _BYTES_A_TOKEN, _DEFAULT_SIZES[0]), _DEFAULT_SIZES[1])
    merges, uses = _merges(words, size - 257, max(min_count, 2))
    tokens = sorted({*letters, *map("".join, merges)}, key=lambda token: (-uses[token], token))
    tokenizer = Tokenizer(models.BPE({token: index for index, token in enumerate(tokens)}, merges, byte_level=True))
    tokenizer.pre_tokenizer = pre_tokenizers.Split(Regex(_WORDS))
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens([END_OF_TEXT])
    return Subwords.of(tokenizer, "bpe", documents)


def _merges(counts: dict[str, int], wanted: int, least: int) -> tuple[list[Pair], Counter[str]]:
    """Merge the commonest pair of tokens, again and again. Also gives how often each token is used at the end."""
    words, weights = [list(word) for word in counts], list(counts.values())
    pairs: Counter[Pair] = Counter()
    holders: dict[Pair, list[int]] = defaultdict(list)
    for index, word in enumerate(words):
        for pair in pairwise(word):
            pairs[pair] += weights[index]
            holders[pair].append(index)
    queue = [(-count, pair) for pair, count in pairs.items()]
    heapq.heapify(queue)
    merges: list[Pair] = []
    while queue and len(merges) < wanted:
        negative, best = heapq.heappop(queue)
        if -negative != pairs[best]:  # it has become rarer since it was queued
            heapq.heappush(queue, (-pairs[best], best))
            continue
        if pairs[best] < least:
            break
        merges.append(best)
        token = "".join(best)
        new = set()
        for index in set(holders.pop(best)):
            for pair in pairwise(words[index]):
                pairs[pair] -= weights[index]
            words[index] = _merged(words[index], best)
            for pair in pairwise(words[index]):
                pairs[pair] += weights[index]
                if token in pair:
                    holders[pair].append(index)
                    new.add(pair)
        for pair in new:
            heapq.heappush(queue, (-pairs[pair], pair))
    uses: Counter[str] = Counter()
    for word, weight in zip(words, weights, strict=True):
        for token in word:
            uses[token] += weight
    return merges, uses


def _merged(word: list[str], pair: Pair) -> list[str]:
    merged: list[str] = []
    for token in word:
        if token == pair[1] and merged and merged[-1] == pair[0]:
            merged[-1] += token
        else:
            merged.append(token)
    return merged


def _byte_letters() -> list[str]:
    """The letter that spells each byte in a `tokenizer.json`: itself if it is visible, or else the next from U+0100."""
    spare = iter(range(256, 512))
    return [chr(value if chr(value).isprintable() and value != ord(" ") else next(spare)) for value in range(256)]

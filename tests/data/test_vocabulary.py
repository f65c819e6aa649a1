import json
from collections import Counter
from dataclasses import asdict
from itertools import pairwise

import numpy as np
import pytest
from tokenizers import Padding, Tokenizer, Truncation, decoders, models, normalizers, pre_tokenizers

from seqexp.data.vocabulary import Subwords, learn, stored_vocabulary
from seqexp.errors import UserError

UNSEEN = "Zoe\u0308  said:\t早上🙂 <|endoftext|> \x00\x7f\xad\n\n"


@pytest.mark.parametrize("level", ["byte", "bpe"])
def test_any_text_comes_back_whole_from_a_stored_vocabulary(level):
    learned = learn(["she said 早 and said it"] * 5, level, documents=True)
    vocabulary = stored_vocabulary(json.loads(json.dumps(asdict(learned))))
    (ids,) = vocabulary.encode_texts([UNSEEN])
    assert vocabulary == learned
    assert vocabulary.edge not in ids
    assert vocabulary.byte_lengths[ids].sum() == len(UNSEEN.encode())
    assert "".join(vocabulary.pieces(ids)) == UNSEEN
    for cut in range(len(ids)):  # also within a character
        assert vocabulary.decode(ids[:cut]) + vocabulary.decode(ids[cut:], after=ids[:cut]) == UNSEEN


def test_a_bpe_merges_as_counting_all_pairs_anew_would():
    rng = np.random.default_rng(0)
    words = ["".join(rng.choice(list("aab"), rng.integers(1, 9))) for _ in range(300)]
    spelled, expected = [" ".join(word) for word in words], []
    for _ in range(25):
        counts = Counter(pair for word in spelled for pair in pairwise(word.split()))
        left, right = min(counts, key=lambda pair: (-counts[pair], pair))
        expected.append([left, right])
        spelled = [f" {word} ".replace(" ", "  ").replace(f" {left}  {right} ", f" {left}{right} ") for word in spelled]
        spelled = [" ".join(word.split()) for word in spelled]
    vocabulary = learn(words, "bpe", limit=257 + 25)
    assert json.loads(vocabulary.definition)["model"]["merges"] == expected
    assert [" ".join(vocabulary.tokenize(word)) for word in words] == spelled


def test_a_given_tokenizer_keeps_its_ids_and_neither_pads_nor_truncates(tmp_path):
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "cat": 1, "##s": 2}))
    tokenizer.normalizer, tokenizer.decoder = normalizers.Lowercase(), decoders.WordPiece()
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.padding, tokenizer.truncation = Padding(length=9), Truncation(2)
    tokenizer.save(tmp_path / "tokenizer.json")
    vocabulary = Subwords.load(str(tmp_path / "tokenizer.json")).for_documents()
    assert vocabulary.encode_texts(["Cats dog cat"])[0].tolist() == [1, 2, 0, 1]
    assert (vocabulary.unknown, vocabulary.edge, vocabulary.byte_lengths) == (0, 3, None)


@pytest.mark.parametrize("content", [None, "{}", "not json"])
def test_what_is_no_tokenizer_is_refused(tmp_path, content):
    if content:
        (tmp_path / "tokenizer.json").write_text(content)
    with pytest.raises(UserError, match=r"data\.tokenizer"):
        Subwords.load(str(tmp_path / "tokenizer.json"))

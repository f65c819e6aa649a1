"""Starting a classifier from vectors, or from a language model."""

import numpy as np
import pytest

import seqexp
from seqexp.data.vectors import open_vectors
from seqexp.data.vocabulary import Vocabulary, learn
from seqexp.errors import UserError

TEXTS = ["the cat sat", "a dog ran"]
CLASSIFY = ["+exp=classify", "data.train=pets.csv", "data.target=pet", "trainer.max_steps=2"]
GLOVE = "the 1 2\nCat 9 9\ncat 3 4\n. . . 0 0\nDog 5 6\nkitten 7 8\n"


@pytest.fixture
def pets(workspace):
    workspace.write("pets.csv", "text,pet\n" + f"{TEXTS[0]},cat\n{TEXTS[1]},dog\n" * 10)
    return workspace


def weights_of(workspace, outcome):
    model = seqexp.load(outcome.run_id, workspace.uri)
    return model.encoding.vocabulary, model.saved.weights


@pytest.mark.parametrize(
    "content",
    [
        GLOVE.encode(),
        ("6 2\n" + GLOVE.replace("\n", " \r\n")).encode("utf-8-sig"),
        GLOVE.replace(" ", "\t").encode("utf-16"),
        GLOVE.replace(" ", "  ").replace("\n", "\n\n").encode(),
    ],
    ids=range(4),
)
def test_a_word_gets_its_own_vector_or_that_of_another_spelling(tmp_path, content):
    (tmp_path / "vectors.txt").write_bytes(content)
    rows = open_vectors(str(tmp_path / "vectors.txt")).rows(Vocabulary(("cat", "dog", "eel", "the"), "word"))
    np.testing.assert_array_equal(rows, [[3, 4], [5, 6], [np.nan, np.nan], [1, 2]])


@pytest.mark.parametrize("content", ["the 1 2\ncat 3\n", "the 1 2\ncat 3 x\n", "\nonly words here\n"])
def test_a_malformed_vector_is_refused_by_its_line(tmp_path, content):
    (tmp_path / "vectors.txt").write_text(content)
    with pytest.raises(UserError, match=r"vectors\.txt, line 2"):
        open_vectors(str(tmp_path / "vectors.txt")).rows(Vocabulary(("cat",), "word"))


def test_a_files_vectors_are_kept_also_for_words_that_training_lacks(pets):
    vectors = pets.write("vectors.txt", GLOVE)
    outcome = pets.train(*CLASSIFY, "model.vectors=vectors.txt", "model.hidden=4", "block=plain")
    vectors.unlink()
    vocabulary, weights = weights_of(pets, outcome)
    rows = weights["embedding"][[vocabulary.ids[word] for word in ("cat", "kitten", "ran")]]
    assert rows.tolist() == [[3, 4], [7, 8], [0, 0]]
    assert pets.client.get_run(outcome.run_id).data.params["trainer.epochs"] == "30"  # the most that `auto` takes

    resumed = pets.train(f"resume={outcome.run_id}", "trainer.epochs=31", "trainer.max_steps=3")
    assert seqexp.load(resumed.run_id, pets.uri).saved.config.trainer.epochs == 31
    assert pets.client.get_run(resumed.run_id).data.tags.get("exact") != "false"


def test_a_models_embedding_comes_with_its_tokenizer(pets):
    save_file = pytest.importorskip("safetensors.numpy").save_file
    theirs = learn(TEXTS * 5, "bpe")
    embedding = np.random.default_rng(0).standard_normal((len(theirs), 3)).astype(np.float16)
    folder = pets.write("model/tokenizer.json", theirs.definition).parent
    tensors = {"embeddings.position_embeddings.weight": embedding[:5], "embeddings.word_embeddings.weight": embedding}
    save_file(tensors, folder / "model.safetensors")
    outcome = pets.train(*CLASSIFY, "model.vectors=model", "model.hidden=4", "block=plain")
    vocabulary, weights = weights_of(pets, outcome)
    assert vocabulary.tokens == theirs.tokens
    np.testing.assert_array_equal(weights["embedding"], embedding)


def test_a_language_model_lends_its_tokens_and_layers(pets):
    pets.write("corpus.txt", "the cat sat on a mat\na dog ran off\n" * 40)
    source = pets.train("data=text", "data.train=corpus.txt", "model.hidden=6", "model.layers=2", "trainer.max_steps=2")
    start = [*CLASSIFY, f"init_from={source.run_id}"]
    outcome = pets.train(*start, "optim.frozen=[embedding,layer0,layer1]")
    (their_tokens, theirs), (tokens, ours) = weights_of(pets, source), weights_of(pets, outcome)
    assert tokens == their_tokens
    for name in theirs.keys() - {"head/weight", "head/bias", "layer1/weight_input"}:
        np.testing.assert_array_equal(ours[name], theirs[name])
    forward, backward = np.split(ours["layer1/weight_input"], 2)
    assert np.array_equal(forward, theirs["layer1/weight_input"]) and not backward.any()
    assert ours["head/weight"].shape == (2, 12)
    taken, new = (next(line for line in outcome.out.splitlines() if word in line) for word in ("Taken", "New"))
    assert "embedding, layer0, layer1" in taken
    assert "spelling, layer0_backward, layer1_backward, head" in new

    assert "init_from" in pets.refusal("train", *start, "model.hidden=7")
    assert "data.level" in pets.refusal("train", *start, "data.level=char")


def test_a_run_that_starts_from_another_refuses_other_tokens_and_takes_the_same(pets):
    pets.write("corpus.txt", "the cat sat on a mat\na dog ran off\n" * 40)
    theirs, other = (learn(texts * 5, "bpe") for texts in (TEXTS, ["one red fox", "is in my den"]))
    pets.write("theirs.json", theirs.definition)
    pets.write("other.json", other.definition)
    text = ["data=text", "data.train=corpus.txt", "model.hidden=6", "trainer.max_steps=1"]
    start = f"init_from={pets.train(*text, 'data.tokenizer=theirs.json').run_id}"
    pets.write("ids.bin", np.arange(200, dtype=np.uint16).tobytes())
    for keys in (text, CLASSIFY, ["data=tokens", "data.train=ids.bin", "model.hidden=6"]):
        assert "data.tokenizer" in pets.refusal("train", *keys, start, "data.tokenizer=other.json")
    assert "data.level" in pets.refusal("train", *text, start, "data.level=char")
    assert weights_of(pets, pets.train(*text, start, "data.tokenizer=theirs.json"))[0].tokens == theirs.tokens

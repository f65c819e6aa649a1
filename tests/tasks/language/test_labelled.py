"""Classifiers and taggers, from a user's file to their predictions."""

import contextlib
import json
from itertools import product

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp.tasks.language import tfidf

THINGS = ["chair", "radio", "lamp", "kettle", "desk", "phone", "clock", "stove", "sofa", "bike"]
WORDS = {"positive": ["lovely", "great"], "negative": ["awful", "broken"]}
FORMS = ["Well, the {} is {}.", "The {} is {}, as my neighbour said to me on the stairs last week.", "My {}: {}!"]
FORMS += ["After a week, the {} is {}, I think.", "All in all, the {} is {}."]
REVIEWS = pd.DataFrame(
    [
        (form.format(thing, word), label)
        for form, thing, label in product(FORMS, THINGS, WORDS)
        for word in WORDS[label]
    ],
    columns=["review", "label"],
)
STEMS = ["".join(letters).title() for letters in product("bdfgk", "aeiou", "lmnrst")]


def loaded(workspace, outcome):
    return seqexp.load(outcome.run_id, workspace.uri)


def served(workspace, outcome):
    import mlflow

    return mlflow.pyfunc.load_model(str(workspace.artifacts(outcome.run_id) / "model"))


@pytest.fixture(scope="module")
def classifier(module_workspace):
    module_workspace.write("reviews.csv", REVIEWS.to_csv(index=False))
    return module_workspace.train("data=text", "data.train=reviews.csv", "data.target=label")


@pytest.fixture(scope="module")
def tagger(module_workspace):
    """No name comes twice, so only its ending tells a person from a place."""

    def sentences(stems):
        pairs = [("son B-PER", "ville B-LOC"), ("ville B-LOC", "son B-PER")]
        return "".join(
            f"{stem}{pairs[at % 2][0]}\nsaw O\n{stem}{pairs[at % 2][1]}\n. O\n\n" for at, stem in enumerate(stems)
        )

    module_workspace.write("train.conll", sentences(STEMS[:140]))
    module_workspace.write("test.conll", sentences(STEMS[140:]) + "Qixson B-PER\nsaw O\nQixville B-NEW\n. O\n")
    keys = ["data.train=train.conll", "data.test=test.conll", "model.hidden=16", "optim.lr=0.03"]
    return module_workspace.train("+exp=tag", *keys, "trainer.epochs=4")


def test_reviews_are_learned_with_no_key_but_the_target(classifier):
    metrics = classifier.metrics
    assert (metrics["test/targets"], metrics["test/accuracy"], metrics["test/baseline/tfidf"]) == (10, 1, 1)
    assert "warning" not in classifier.err  # a tie at 100% is no defeat


def test_predict_gives_every_row_back_with_its_label_and_probability(module_workspace, classifier):
    rows = "id,review,probability,label\n007,The desk is lovely.,x,positive\n008,,y,\n009,=The desk is awful.,z,odd\n"
    module_workspace.write("new.csv", rows)
    outcome = module_workspace.command("predict", f"run={classifier.run_id}", "input=new.csv")
    table = pd.read_csv(outcome.result["output"], dtype={"id": str}).fillna("")
    assert table[["id", "review", "input_probability", "actual"]].values.tolist() == [
        ["007", "The desk is lovely.", "x", "positive"],
        ["008", "", "y", ""],
        ["009", "'=The desk is awful.", "z", "odd"],
    ]
    assert "1 row, first at line 3" in outcome.out
    assert table["label"][[0, 2]].tolist() == ["positive", "negative"]
    assert table["probability"].tolist() == table[["probability_negative", "probability_positive"]].max(axis=1).tolist()


def test_a_stream_of_words_ends_as_the_whole_text_does(module_workspace, classifier):
    model = loaded(module_workspace, classifier)
    stream = model.stream()
    stream.feed("The sofa is great,")
    whole = model.predict(["The sofa is great, I think."])[0]
    np.testing.assert_allclose(stream.feed("I think.")[-1], whole[-1], atol=1e-5)


@pytest.mark.parametrize("column", ["review", "text"])
def test_the_served_classifier_takes_raw_text(module_workspace, classifier, column):
    answer = served(module_workspace, classifier).predict(pd.DataFrame({column: ["My bike: GREAT!", "It is broken."]}))
    assert answer["label"].tolist() == ["positive", "negative"]


def test_each_row_of_a_request_may_use_either_name_for_its_text(module_workspace, classifier):
    rows = [{"review": "My bike: GREAT!"}, {"text": "It is broken."}, {"text": None}]
    answer = served(module_workspace, classifier).predict(pd.DataFrame(rows))
    assert answer["review"].tolist() == ["My bike: GREAT!", "It is broken.", ""]


def test_a_refused_request_is_told_its_bad_row_or_a_request_that_works(module_workspace, classifier):
    from mlflow.exceptions import MlflowException

    model = served(module_workspace, classifier)
    with pytest.raises(MlflowException, match=r"Row 2 .*12345"):
        model.predict(pd.DataFrame({"text": ["Great!", 12345]}))
    with pytest.raises(MlflowException) as refusal:
        model.predict(["Great!"])
    message = refusal.value.message
    suggested = json.loads(message[message.index("{") :])
    assert len(model.predict(pd.DataFrame(suggested["dataframe_records"]))) == 1


def test_the_explorer_has_the_words_as_they_were_written(module_workspace, classifier):
    module_workspace.write("lines.txt", "The Zembrook is lovely.\nAwful!\nMy desk: great!\n")
    outcome = module_workspace.command("analyze", f"run={classifier.run_id}", "input=lines.txt")
    assert '"tokens":["The","Zembrook","is","lovely","."]' in (outcome.folder / "explorer.html").read_text()


def test_a_number_is_predicted_for_each_row_of_a_dataframe(module_workspace):
    frame = REVIEWS.assign(stars=REVIEWS["label"].map({"positive": 4.5, "negative": 1.5})).drop(columns="label")
    with contextlib.chdir(module_workspace.folder):
        keys = "+exp=classify data.target=stars block=plain model.hidden=16 optim.lr=0.03 tracking.figures=false"
        result = seqexp.fit(f"{keys} trainer.epochs=20", train=frame)
    table = loaded(module_workspace, result).predict_table(frame.iloc[[0, 2]])
    assert table["review"].tolist() == ["Well, the chair is lovely.", "Well, the chair is awful."]
    assert table["prediction"].tolist() == pytest.approx([4.5, 1.5], abs=0.6)
    assert result.metrics["test/baseline/tfidf_rmse"] < result.metrics["test/baseline/mean"] / 2


def test_the_baseline_scores_each_label_that_is_given():
    train = tfidf.Examples(["red cat", "blue cat", "red dog", "blue dog"], np.array([[1, 1], [0, 1], [1, 0], [0, 0.0]]))
    test = tfidf.Examples(["red dog", "blue cat"], np.array([[1, 0], [1, np.nan]]))
    assert tfidf.baselines("labels", train, test) == [("tfidf", "accuracy", pytest.approx(2 / 3))]


def test_unseen_names_are_tagged_and_an_unseen_tag_is_one_mistake(tagger):
    scores = [tagger.metrics[f"test/{name}"] for name in ("targets", "accuracy", "span_f1")]
    assert scores == pytest.approx([44, 43 / 44, 21 / 22])
    assert tagger.metrics["test/baseline/commonest_tag"] < 0.6
    assert tagger.metrics["valid/span_f1"] == 1


def test_predict_and_the_served_tagger_give_tokens_with_tags(module_workspace, tagger):
    module_workspace.write("new.txt", "Wexville saw Wexson.\n")
    outcome = module_workspace.command("predict", f"run={tagger.run_id}", "input=new.txt")
    answer = served(module_workspace, tagger).predict(pd.DataFrame({"text": ["Wexville saw Wexson."]}))
    for table in (pd.read_csv(outcome.result["output"]), answer):
        expected = [[0, "Wexville", "B-LOC"], [1, "saw", "O"], [2, "Wexson", "B-PER"], [3, ".", "O"]]
        assert table[["position", "token", "tag"]].values.tolist() == expected


def test_a_word_of_several_tokens_is_one_target(module_workspace, tagger):
    keys = [
        "data.train=train.conll",
        "data.test=test.conll",
        "data.level=char",
        "model.hidden=8",
        "trainer.max_steps=1",
    ]
    outcome = module_workspace.train("data=conll", *keys)
    assert outcome.metrics["test/targets"] == 44
    table = loaded(module_workspace, outcome).predict_table([["New York", "won"]])
    assert table["token"].tolist() == ["New York", "won"]

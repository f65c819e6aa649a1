"""CoNLL files give the same words and tags however they were saved."""

import gzip

import pytest

from seqexp.data.sources.labelled.conll import Conll
from seqexp.errors import UserError
from seqexp.tasks.language.tagging import Tagging

PLAIN = "Zoë B-PER\nsaw O\nKöln B-LOC\n\n# O\n12 O\n\n#fun O\n, O\n"
SENTENCES = [
    (["Zoë", "saw", "Köln"], ["B-PER", "O", "B-LOC"]),
    (["#", "12"], ["O", "O"]),
    (["#fun", ","], ["O", "O"]),
]
CONLL_U = """# sent_id = 1
# text = Vámonos a New York
1-2	Vámonos	_	_	_	_	_	_	_	_
1	Vamos	ir	VERB	v	_	0	root	_	_
2	nos	yo	PRON	p	_	1	obj	_	_
2.1	ya	ya	ADV	r	_	_	_	_	_
3	New York	_	PROPN	n	_	1	obl	_	SpaceAfter=No
"""


def source(tmp_path, content, **keys):
    path = tmp_path / "tags.conll"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return Conll(**{"train": str(path), "valid_share": 0, "test_share": 0} | keys)


def pairs(sentences):
    return [(sentence.words, sentence.tags) for sentence in sentences]


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.rstrip(),
        PLAIN.replace(" ", "\t"),
        PLAIN.replace(" ", "   ").replace("\n", " \n"),
        PLAIN.replace(" ", " NN "),
        PLAIN.replace(" ", ";").replace("\n\n", "\n;\n"),
        PLAIN.replace(" ", ","),
        PLAIN.replace(",", '","').replace(" ", ",").replace("\n\n", "\n,\n"),
        PLAIN.replace(",", '","').replace(" ", "\t"),
        PLAIN.replace(" ", "\t").replace("\n\n", "\n\t\n\n\n"),
        PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
        PLAIN.replace("\n", "\r").encode("cp1252"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("ë", "e\u0308"),
        gzip.compress(PLAIN.encode()),
        "-DOCSTART- -X- O\n\n" + PLAIN,
        "# made by a script\n# id = 1\n" + PLAIN,
        "token tag\n" + PLAIN,
        "1 Zoë B-PER\n2 saw O\n3 Köln B-LOC\n\n1 # O\n2 12 O\n\n1 #fun O\n2 , O\n",
    ],
)
def test_it_is_read_the_same_however_it_was_saved(tmp_path, content):
    assert pairs(source(tmp_path, content).read("auto").train) == SENTENCES


@pytest.mark.parametrize(("target", "tags"), [(None, ["VERB", "PRON", "PROPN"]), ("xpos", [*"vpn"]), (4, [*"vpn"])])
def test_conll_u_gives_its_words_and_the_chosen_column(tmp_path, target, tags):
    assert pairs(source(tmp_path, CONLL_U, target=target).read("auto").train) == [(["Vamos", "nos", "New York"], tags)]


def test_the_splits_take_whole_sentences_and_every_token_once(tmp_path):
    content = "".join(f"w{number} B-X\n" * (1 + number % 3) + ". O\n\n" for number in range(150))
    splits = source(tmp_path, content, valid_share=0.1, test_share=0.1).read("auto").splits
    assert [len(split) for split in splits.values()] == [120, 15, 15]
    assert sum(len(sentence) for split in splits.values() for sentence in split) == 450


@pytest.mark.parametrize(
    ("content", "keys", "named"),
    [
        (PLAIN + "lost\n", {}, "tags.conll, line 10"),
        (PLAIN.replace("saw O", "New York O"), {}, "tags.conll, line 2"),
        ("\nonly\nwords\n", {}, "tags.conll, line 2"),
        ("a O\nb B\n" * 600, {}, "tags.conll, line 1"),
        ("\n \n", {}, "tags.conll"),
        (PLAIN, {"target": 2}, "data.target"),
    ],
)
def test_a_malformed_file_is_refused_by_its_line(tmp_path, content, keys, named):
    with pytest.raises(UserError, match=named):
        source(tmp_path, content, **keys).read("auto")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("Ann NN B-PER\nleft VB O\n", [(["Ann", "left"], ["B-PER", "O"])]),
        ("Ann NN\nleft VB\n\nBye UH\n", [(["Ann", "left"], []), (["Bye"], [])]),
        ("Ann\tNN\nleft\tVB\n", [(["Ann", "left"], [])]),
        ("Write an O here\n", [(["Write", "an", "O", "here"], [])]),
        ("Ann\nleft\n\nBye\n", [(["Ann", "left"], []), (["Bye"], [])]),
        ("安在罗马\n他走了\n", [(list("安在罗马"), []), (list("他走了"), [])]),
        ("Ann left Rome.\n\nBye, Ann\n", [(["Ann", "left", "Rome", "."], []), (["Bye", ",", "Ann"], [])]),
    ],
)
def test_new_data_may_lack_its_tags_or_be_plain_text(tmp_path, content, expected):
    conll = source(tmp_path, PLAIN.replace(" ", " NN "))
    (tmp_path / "new.txt").write_text(content)
    assert pairs(conll.read_input(str(tmp_path / "new.txt"), Tagging().fit(conll.read("auto")))) == expected


@pytest.mark.parametrize(
    "sentence",
    [
        "# id 309f5b26\tdomain=en\nAnn _ _ B-PER\nleft _ _ O\n",
        "#\thttp://a.example\t[2009]\n1\tAnn\tB-PER\n2\tleft\tO\n",
        "# sent_id = 1\n# text = Ann left\n# a remark\nAnn\tproper noun\tB-PER\nleft\tverb\tO\n",
        "B-PER\tAnn\nO\tleft\n",
    ],
)
def test_a_comment_is_no_word_and_the_tags_may_come_first(tmp_path, sentence):
    train = source(tmp_path, f"{sentence}\n" * 2).read("auto").train
    assert pairs(train) == [(["Ann", "left"], ["B-PER", "O"])] * 2


def test_copies_of_a_sentence_lie_in_one_split(tmp_path):
    content = "".join(f"w{number} B-X\n. O\n\n" for number in range(50)) * 3
    splits = source(tmp_path, content, valid_share=0.2, test_share=0.2).read("auto").splits.values()
    assert [(len(split), len({one.words[0] for one in split})) for split in splits] == [(90, 30), (30, 10), (30, 10)]


def test_a_file_whose_words_would_fill_the_memory_is_refused_by_its_start(tmp_path, monkeypatch):
    monkeypatch.setattr("seqexp.data.limits.memory_limit", lambda: 1e9)
    packed = gzip.compress(b"the O\ncat O\n\n" * 100_000) * 20
    with pytest.raises(UserError, match="GB"):  # a reader that came to the end would find it damaged
        source(tmp_path, packed[:-9]).read("auto")

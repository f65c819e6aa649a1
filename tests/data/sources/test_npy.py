import io
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pytest

from seqexp.data import lockstep, packed, read_npy, to_tf_dataset
from seqexp.data.sources.npy import Npy
from seqexp.errors import UserError
from seqexp.tasks import Regression
from seqexp.tasks.auto import Auto

PYTHON2 = Path(__file__).parents[4] / "shared/data/ragged/python2_minibatches.npy"
WHOLE = {"valid_share": 0, "test_share": 0}


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def objects(elements):
    return np.fromiter(elements, object, len(elements))


def ramp(*shape, start=0):
    return start + np.arange(np.prod(shape), dtype=float).reshape(shape)


def saved(content, name="x.npy"):
    np.save(name, objects(content) if isinstance(content, list) else content)
    return name


def header(descr, shape):
    np.lib.format.write_array_header_1_0(out := io.BytesIO(), {"descr": descr, "fortran_order": False, "shape": shape})
    return out.getvalue()


def pickled(body):
    Path("x.npy").write_bytes(header("|O", (1,)) + body)
    return "x.npy"


class Calls:
    """Is pickled as the given call."""

    def __init__(self, *reduced):
        self.reduced = reduced

    def __reduce__(self):
        return self.reduced


def array_with_state(shape, dtype, data):
    return Calls(*np.zeros(1).__reduce__()[:2], (1, shape, dtype, False, data))


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (ramp(2, 3, 2), [ramp(3, 2), ramp(3, 2, start=6)]),
        (np.asfortranarray(ramp(2, 3, 2)).astype(">f4"), [ramp(3, 2), ramp(3, 2, start=6)]),
        (ramp(3, 2), [ramp(3, 2)]),
        (np.arange(3), [ramp(3, 1)]),
        ([ramp(3, 2), np.asfortranarray(ramp(4, 2)).astype(">i2")], [ramp(3, 2), ramp(4, 2)]),
        ([ramp(3), [], ramp(1)], [ramp(3, 1), ramp(0, 1), ramp(1, 1)]),
        ([[0, np.float32(1), None], (0.0,)], [[[0], [1], [np.nan]], [[0]]]),
        ([[ramp(2), ramp(2, start=2)], [[0, 1]]], [ramp(2, 2), ramp(1, 2)]),
        (np.array([ramp(3, 2)] * 2, object), [ramp(3, 2)] * 2),
        ([ramp(2, 2, 1), ramp(1, 1, 1)], [[[0], [2]], [[1], [3]], [[0]]]),
        (np.array([ramp(2, 2, 1)] * 2, object), [[[0], [2]], [[1], [3]]] * 2),
    ],
)
def test_each_layout_gives_its_sequences(content, expected):
    for found, wanted in zip(read_npy(saved(content)), expected, strict=True):
        assert found.shape == np.shape(wanted)
        np.testing.assert_array_equal(found, wanted)


@pytest.mark.parametrize("protocol", [0, 2, 3, 4, 5])
def test_every_pickle_protocol_is_read(protocol):
    twice = ramp(3, 2, start=0.1)
    first, second, third = read_npy(pickled(pickle.dumps(objects([twice, twice, ramp(0, 2)]), protocol)))
    assert first.tolist() == second.tolist() == twice.tolist() and third.shape == (0, 2)


def test_nan_at_the_end_of_dense_sequences_is_pointed_out():
    dataset = Npy(train=saved(np.array([[[1], [np.nan]], [[1], [2]]])), **WHOLE).read("auto")
    assert list(map(len, dataset.train)) == [2, 2] and "1 end in NaN" in dataset.notes[0]


def test_a_dense_file_is_mapped_and_not_copied():
    (sequence,) = Npy(train=saved(ramp(5000, 3)), features=[1, 2], **WHOLE).read("auto").train
    np.load("x.npy", mmap_mode="r+")[4000, 1] = -7
    assert sequence.values[4000, 0] == -7


@pytest.mark.skipif(not PYTHON2.exists(), reason="the shared data is absent")
def test_python2_minibatches_are_read_with_their_values():
    found = read_npy(PYTHON2)
    assert (len(found), sum(map(len, found))) == (128, 480)
    for index, steps in enumerate([3, 1, 7, 4]):
        np.testing.assert_allclose(np.stack(found[32 * index : 32 * index + 32], 1), ramp(steps, 32, 2) / 80)


def test_an_archive_gives_its_only_its_named_or_its_numbered_arrays():
    np.savez("one.npz", anything=ramp(2, 3, 1))
    np.savez_compressed("many.npz", *[ramp(length, 2) for length in range(1, 13)])
    np.savez("pair.npz", X=objects([ramp(2), ramp(5)]), y=["a", "b"])
    assert len(read_npy("one.npz")) == 2
    assert list(map(len, read_npy("many.npz"))) == list(range(1, 13))
    train = Npy(train="pair.npz:X", labels="pair.npz:y", **WHOLE).read("auto").train
    assert [(len(one), one.labels.item()) for one in train] == [(2, "a"), (5, "b")]
    with pytest.raises(UserError, match=r"'X', 'y'.*data\.train=pair\.npz:NAME"):
        Npy(train="pair.npz").read("auto")


@pytest.mark.parametrize("protocol", [0, 2, 4])
def test_a_pickle_that_names_other_code_is_refused_by_name_and_runs_nothing(protocol):
    with pytest.raises(UserError, match=r"x\.npy holds '\w+\.mkdir'"):
        read_npy(pickled(pickle.dumps(objects([ramp(2), Calls(os.mkdir, ("ran",))]), protocol)))
    assert not os.path.exists("ran")


@pytest.mark.parametrize(
    ("trap", "message"),
    [
        (Calls(np.load, ("x.npy",)), "numpy.load"),
        (Calls(np.ndarray, ((1,), np.dtype(object), b"A" * 8)), "type where a value belongs"),
        (array_with_state((1,), np.dtype(object), b"A" * 8), "object array claims 1 elements"),
        (array_with_state((10**12,), np.dtype(object), []), "claims 1,000,000,000,000 elements"),
        (array_with_state((10**12,), np.dtype(float), b""), "claims 8,000,000,000,000 bytes"),
        (array_with_state((1,), np.dtype([("a", object)]), b"A" * 8), "of type 'V8'"),
    ],
)
def test_numpys_own_constructors_are_never_handed_what_a_pickle_claims(trap, message):
    with pytest.raises(UserError, match=message):
        read_npy(pickled(pickle.dumps([trap], 4)))


def test_a_pickle_that_is_nested_too_deep_or_holds_itself_is_refused():
    for body in (b"\x80\x02N" + b"\x85" * 20_000 + b".", b"\x80\x02]q\x00h\x00a."):
        with pytest.raises(UserError, match="nested more than 32 levels"):
            read_npy(pickled(body))


def test_a_small_pickle_of_many_references_is_refused_before_it_is_expanded():
    with pytest.raises(UserError, match=r"GB"):
        read_npy(pickled(pickle.dumps([[[[[0.5] * 999] * 999] * 999] * 999] * 999)))


def test_a_header_that_claims_more_than_the_file_holds_is_refused():
    Path("x.npy").write_bytes(header("<f8", (10**12, 2)) + bytes(40))
    with pytest.raises(UserError, match=r"claims 16,000,000,000,000 bytes .* holds 40, so it ends in element 2"):
        read_npy("x.npy")


def test_an_archive_that_would_not_fit_once_expanded_is_refused():
    with zipfile.ZipFile("x.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", header("<f8", (1 << 47,)))
        archive.getinfo("x.npy").file_size = 1 << 50
    with pytest.raises(UserError, match=r"x\.npz.* 1,125,899\.9 GB"):
        read_npy("x.npz")


def test_a_file_cut_short_names_the_file_and_the_element():
    whole = Path(saved([ramp(100, 2), ramp(101, 2), ramp(102, 2)])).read_bytes()
    Path("x.npy").write_bytes(whole[:2500])
    with pytest.raises(UserError, match=r"x\.npy.*element 1"):
        read_npy("x.npy")


@pytest.mark.parametrize("odd", [0, 2])
def test_an_element_with_other_features_is_named(odd):
    with pytest.raises(UserError, match=rf"x\.npy, element {odd}: .* 3 "):
        read_npy(saved([ramp(4 + index, 3 if index == odd else 2) for index in range(4)]))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([ramp(2, 2), np.array([[0, 1], [-np.inf, 3]])], r"element 1: .*\[1, 0\].* -inf"),
        (np.asfortranarray([[0, np.inf], [np.nan, 1], [2, 3]]), r"x\.npy: .*\[0, 1\].* inf"),
        (np.array(["1", "2"]), "x.npy"),
        (np.ones(3, complex), "complex128"),
        (np.zeros((0, 3)), r"\(0, 3\)"),
        (ramp(2, 2, 2, 2), r"\(2, 2, 2, 2\)"),
    ],
)
def test_what_is_no_sequence_of_finite_numbers_is_refused_with_its_place(content, message):
    with pytest.raises(UserError, match=message):
        read_npy(saved(content))


RAGGED = [ramp(3, 2), ramp(2, 2), ramp(4, 2)]
MINIBATCHES = [ramp(3, 2, 1), ramp(2, 2, 1)]


@pytest.mark.parametrize(
    ("content", "labels", "last", "task"),
    [
        (RAGGED, np.array([4, 5, 6]), [[6]], "classification"),
        (RAGGED, ["a", None, "b"], [["b"]], "classification"),
        (RAGGED, [1, 2, 0.5], [[0.5]], "regression"),
        (RAGGED, ramp(3, 2), [[4, 5]], "regression"),
        (RAGGED, [ramp(3), ramp(2), ramp(4)], ramp(4, 1), "regression"),
        (RAGGED, [[None] * 3, [0, 1], [0, None, 1, 1]], [[0], [None], [1], [1]], "classification"),
        (RAGGED, [ramp(3, 2), ramp(2, 2), ramp(4, 2)], ramp(4, 2), "regression"),
        (ramp(2, 3, 1), ramp(2, 3), [[3], [4], [5]], "regression"),
        (ramp(3, 2), np.array([0, 1, 1]), [[0], [1], [1]], "classification"),
        (MINIBATCHES, np.array([0, 1, 2, 3]), [[3]], "classification"),
        (MINIBATCHES, np.array([[0, 1], [2, 3]]), [[3]], "classification"),
        (MINIBATCHES, [ramp(3, 2), ramp(2, 2)], [[1], [3]], "regression"),
    ],
)
def test_labels_are_one_a_sequence_or_one_a_step(content, labels, last, task):
    dataset = Npy(train=saved(content), labels=saved(labels, "y.npy"), **WHOLE).read("auto")
    encoding = Auto().fit(dataset)
    assert dataset.train[-1].labels.tolist() == np.asarray(last).tolist()
    assert (encoding.task, encoding.last_only) == (task, len(last) == 1)


@pytest.mark.parametrize(
    ("labels", "keys", "message"),
    [
        (np.arange(2), {}, "y.npy.* 2 .* 3 "),
        ([ramp(3), ramp(3), ramp(4)], {}, r"y\.npy, element 1: .*\(3,\).* 2"),
        (np.arange(3), {"valid": "x.npy"}, "data.valid_labels"),
        (np.arange(3), {"test_labels": "y.npy"}, "data.test_labels"),
        (np.arange(3), {"target": "f2"}, 'data.target.*"f2"'),
    ],
)
def test_labels_and_columns_that_do_not_fit_are_refused(labels, keys, message):
    with pytest.raises(UserError, match=message):
        Npy(train=saved(RAGGED), labels=saved(labels, "y.npy"), **keys).read("auto")


def test_held_out_splits_are_whole_sequences_stratified_and_decided_by_the_data_seed():
    saved([ramp(2 + index % 5) for index in range(100)])
    saved(np.repeat([0, 1], [80, 20]), "y.npy")
    first, again, other = (Npy(train="x.npy", labels="y.npy", seed=seed).read("auto") for seed in (0, 0, 1))
    assert sorted(int(one.id) for split in first.splits.values() for one in split) == list(range(100))
    assert [np.bincount([one.labels.item() for one in s]).tolist() for s in (first.valid, first.test)] == [[8, 2]] * 2
    assert [one.id for one in first.test] == [one.id for one in again.test] != [one.id for one in other.test]


def test_one_sequence_is_split_in_time_and_scaled_on_training_alone():
    dataset = Npy(train=saved(ramp(100))).read("auto")
    spans = [split[0].values[split[0].warmup :, 0][[0, -1]].tolist() for split in dataset.splits.values()]
    assert spans == [[0, 79], [80, 89], [90, 99]]
    assert Auto().fit(dataset).input_scale.mean == [39.5]


def test_a_target_column_is_hidden_from_a_regression_and_may_be_absent_from_new_data():
    source = Npy(train=saved(ramp(20, 3)), target="f1", target_role="number", **WHOLE)
    encoding = Regression().fit(source.read("regression"))
    assert (encoding.features, encoding.targets) == (("f0", "f2"), ("f1",))
    (whole,) = source.read_split(saved(ramp(1, 3), "new.npy"), encoding)
    (bare,) = source.read_input(saved(np.array([[0, 2]]), "bare.npy"), encoding)
    assert whole.values.tolist() == bare.values.tolist() == [[0, 2]]
    assert whole.labels.tolist() == [[1]] and bare.labels is None
    with pytest.raises(UserError, match=r"wide\.npy.* 5 .* 2"):
        source.read_input(saved(ramp(4, 5), "wide.npy"), encoding)


def test_to_tf_dataset_gives_the_same_windows_on_each_pass():
    def windows():
        return lockstep(RAGGED, size=2, window=2, trim=True)

    dataset = to_tf_dataset(windows)
    for _ in range(2):
        for found, window in zip(dataset.as_numpy_iterator(), windows(), strict=True):
            assert found.keys() == {"inputs", "valid", "scored", "start", "end", "sequence", "position"}
            assert all(np.array_equal(array, getattr(window, name)) for name, array in found.items())


def test_to_tf_dataset_loses_no_window_of_a_source_that_cannot_be_repeated():
    once = packed([[(step, -step) for step in range(6)]], size=1, window=2)
    targets = [window["targets"] for window in to_tf_dataset(lambda: once).as_numpy_iterator()]
    assert np.concatenate(targets).ravel().tolist() == [0, -1, -2, -3, -4, -5]


@pytest.mark.parametrize("axes", ["NFT", "TNF", "ftn", "NTF"])
def test_an_arrays_axes_may_have_any_order_and_its_labels_go_along(axes):
    values, labels = ramp(3, 5, 2), ramp(3, 5)
    order = ["NTF".index(one) for one in axes.upper()]
    files = saved(values.transpose(order)), saved(labels.transpose([one for one in order if one < 2]), "y.npy")
    source = Npy(train=files[0], labels=files[1], axes=axes, **WHOLE)
    dataset = source.read("auto")
    np.testing.assert_array_equal([one.values for one in dataset.train], values)
    np.testing.assert_array_equal([one.labels[:, 0] for one in dataset.train], labels)
    np.testing.assert_array_equal([one.values for one in source.read_input(files[0], Auto().fit(dataset))], values)


def test_rows_may_be_series_or_features_and_ragged_sequences_may_have_time_last():
    def shapes(content, axes):
        return [one.values.shape for one in Npy(train=saved(content), axes=axes, **WHOLE).read("auto").train]

    assert (shapes(ramp(2, 7), "NT"), shapes(ramp(2, 7), "FT")) == ([(7, 1)] * 2, [(7, 2)])
    assert shapes([ramp(2, 7), ramp(2, 0), ramp(2, 4)], "NFT") == [(7, 2), (4, 2)]
    for axes in ("NFT", "NF", "TT", "BT"):
        with pytest.raises(UserError, match=r"data\.axes"):
            shapes(ramp(2, 7), axes)


def test_far_more_features_than_steps_are_in_doubt_until_the_axes_are_named():
    def doubts(*shape, **settings):
        return " ".join(Npy(train=saved(ramp(*shape)), **WHOLE | settings).read("auto").doubts)

    assert "data.axes=NFT" in doubts(4, 2, 100) and "data.axes=NT" in doubts(4, 100)
    assert not (doubts(4, 100, 2) or doubts(4, 2, 100, axes="NTF") or doubts(4, 2, 100, axes="NFT"))

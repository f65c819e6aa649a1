"""The vendor's four weights of `DynamicGRUV2`, in an .npz, a TensorFlow checkpoint or a Keras model's file."""

from __future__ import annotations

import io
import json
import os
import re
import tempfile
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.base import atomic
from seqexp.base.messages import log
from seqexp.base.plain_text import listing
from seqexp.data.encoding import Encoding
from seqexp.data.sources.files import where_it_lies
from seqexp.errors import UserError
from seqexp.runs import migrate

Arrays = dict[str, np.ndarray]
NAMES = ("weight_input", "weight_hidden", "bias_input", "bias_hidden")
SCOPE = "dynamicgruv2"
ORDER = "gate_order"
"""Our own files record it under this name, for all operators or within one's scope. The vendor's files do not."""
PLACE = "build_number"
"""A Keras model's file may name its layers by their attributes. This tells in which order they were first called."""
EXPORTED, TRAINED = "weights.npz", "trained.npz"
ABOUT = "seqexp"
"""The training script records under this name, as JSON, what makes its weights a whole model."""
CELL = "seqexp.nn.cells.DynamicGRUV2Cell"

_ENDING = re.compile(rf"(.*?)[/._]?({'|'.join(NAMES)})(_\d+)?(?::0|/\.ATTRIBUTES/VARIABLE_VALUE)?")
_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_PART = re.compile(r"\.(index|meta|data-\d+-of-\d+)$")


def reorder(weights: Arrays, given: str, wanted: str) -> Arrays:
    """`weights`, whose last axis holds a block for each letter of `given`, with the blocks as in `wanted`."""
    order = [given.index(gate) for gate in wanted]
    blocks = {name: np.split(weight, len(given), axis=-1) for name, weight in weights.items()}
    return {name: np.concatenate([parts[at] for at in order], -1) for name, parts in blocks.items()}


def names_a_file(reference: str) -> bool:
    """Whether `init_from` is a path. Whatever could be a run's id is taken for that."""
    if re.fullmatch(r"last|[0-9a-fA-F]+|models:/.*", reference):
        return False
    return bool(re.search(r"[/\\.:]", reference)) or _exists(reference)


def read_model(reference: str, cell: Mapping[str, Any], layers: int) -> tuple[Encoding | None, Arrays]:
    """As `read_layers`. A file from the training script, taken whole, also gives its encoding and other weights."""
    weights = read_layers(reference, cell, layers)
    if not _exists(reference):  # it chooses some scopes
        return None, weights
    with _opened(reference) as (keys, read):
        if ABOUT not in keys:
            return None, weights
        about = json.loads(read(ABOUT).item())
        others: Arrays = {name: read(name) for name in ("embedding", "head/weight", "head/bias") if name in keys}
        if about["learned_initial"]:
            others |= {f"layer{layer}/initial_hidden": state[0] for layer, state in enumerate(read("initial_state"))}
        return Encoding.from_json(migrate.encoding(about["encoding"])), weights | _finite(others, reference)


def read_layers(reference: str, cell: Mapping[str, Any], layers: int) -> Arrays:
    """What `init_from=PATH` or `init_from=PATH:SCOPE,SCOPE` holds, for a model whose `cell` has these keys."""
    if cell.get("_target_") != CELL:
        raise UserError(
            f"init_from={reference}: a file gives the weights of the vendor's DynamicGRUV2, which would mean something "
            "else in this cell. Add cell=dynamic_gru_v2, or name a run."
        )
    gate_order = cell.get(ORDER, "zrh")
    if gate_order not in ("zrh", "rzh"):
        raise UserError(f"cell.gate_order={gate_order}: it should be 'zrh' or 'rzh'.")
    path, _, scopes = reference.rpartition(":")
    if _exists(reference) or not _exists(path):
        path, scopes = reference, ""
    operators = read_operators(path, gate_order, scopes.split(",") if scopes else [])
    if len(operators) != layers:
        choose = f", or choose {layers} with init_from={path}:SCOPE,SCOPE" if len(operators) > layers else ""
        raise UserError(
            f"init_from={reference} holds {len(operators)} of the vendor's operators ({', '.join(operators)}), and the "
            f"model has {layers}, one a layer. Set model.layers={len(operators)}{choose}."
        )
    log.info(f"From {path}: {', '.join(f'layer{layer} is {scope}' for layer, scope in enumerate(operators))}.")
    return {f"layer{layer}/{name}": own[name] for layer, own in enumerate(operators.values()) for name in NAMES}


def write_operator(path: str | os.PathLike[str], layer: str, weights: Arrays, gate_order: str) -> None:
    """Write one operator's weights as an .npz, in the scope of its `layer`."""
    named: dict[str, Any] = {f"{layer}/{SCOPE}/{name}": weight for name, weight in weights.items()}
    named[f"{layer}/{SCOPE}/{ORDER}"] = np.array(gate_order)
    with atomic.writing(Path(path).expanduser(), UserError) as file:
        np.savez(file, **named)


def read_operators(path: str | os.PathLike[str], gate_order: str, scopes: Sequence[str] = ()) -> dict[str, Arrays]:
    """Each operator's weights by its scope, as float32 in `gate_order`. `scopes` picks some, in their order."""
    with _opened(path) as (keys, read):
        found = _by_scope(keys, path)
        chosen = [_choose(found, scope, path) for scope in scopes] or list(found)
        if not scopes and all(f"{scope}/{PLACE}" in keys for scope in chosen):
            chosen.sort(key=lambda scope: int(read(f"{scope}/{PLACE}")))
        operators = {scope: {name: read(key) for name, key in found[scope].items()} for scope in chosen}
        orders = {key: str(read(key).astype(str)) for key in keys if key.rpartition("/")[2] == ORDER}
    if not orders:
        log.info(f"{path} does not record its gate order. It is read as {gate_order}.")
    for scope, weights in operators.items():
        stored = orders.get(f"{scope}/{ORDER}", orders.get(ORDER, gate_order))
        if stored not in ("zrh", "rzh"):
            raise UserError(f"{path} records the gate order {stored[:20]}. Save it as the text zrh or rzh.")
        operators[scope] = reorder(_checked(weights, f"{path}, {scope}"), stored, gate_order)
    return operators


def _by_scope(keys: list[str], path: object) -> dict[str, dict[str, str]]:
    """The keys of each operator's weights. Scopes are sorted with their numbers as numbers: gru_2, then gru_10.

    TensorFlow numbers either a scope or a weight whose name is taken, so `gru/weight_input_1` is in the scope `gru_1`.
    """
    found: dict[str, dict[str, str]] = {}
    for key in keys:
        match = _ENDING.fullmatch(key.replace(".S", "/"))  # how tf.train.Checkpoint writes a slash in a name
        if not match or re.search(r"dynamicaugru(_\d+)?$", match[1]):  # another operator, with the same names
            continue
        scope, name, number = match.groups("")
        own = found.setdefault((scope or "(no scope)") + number, {})
        if name in own:
            raise UserError(f"{path} holds both {own[name]} and {key}. Give each layer a scope of its own.")
        own[name] = key
    if not found:
        raise UserError(
            f"{path} holds no weight whose name ends in {', '.join(NAMES)}. It has: {listing(keys) or 'nothing'}."
        )

    def rank(scope: str) -> list[str]:
        return [re.sub(r"\d+", lambda digits: digits[0].zfill(12), part) for part in scope.split("/")]

    # Some other layer may well have a weight_input. What looks like an operator is kept, to be refused if not whole.
    operators = [scope for scope, own in found.items() if len(own) > 2 or SCOPE in scope] or list(found)
    if others := [key for scope, own in found.items() if scope not in operators for key in own.values()]:
        log.info(f"{path}: left out as weights of other layers: {listing(others)}.")
    return {scope: found[scope] for scope in sorted(operators, key=rank)}


def _choose(found: Iterable[str], wanted: str, path: object) -> str:
    matches = [wanted] if wanted in found else [scope for scope in found if f"/{wanted}/" in f"/{scope}/"]
    if len(matches) != 1:
        raise UserError(
            f"{path} has {len(matches)} operators in the scope {wanted}. Choose from {listing(list(found))}."
        )
    return matches[0]


def _checked(weights: Arrays, owner: str) -> Arrays:
    if lacking := [name for name in NAMES if name not in weights]:
        raise UserError(f"{owner} lacks {', '.join(lacking)}. Save all four weights.")
    shapes = {name: weights[name].shape for name in NAMES}
    inputs, size = (shapes[name][0] if shapes[name] else 0 for name in ("weight_input", "weight_hidden"))
    expected = [(inputs, 3 * size), (size, 3 * size), (3 * size,), (3 * size,)]
    if not inputs or not size or list(shapes.values()) != expected:
        raise UserError(
            f"{owner} has the shapes {shapes}, and the vendor's are [I,3H], [H,3H], [3H] and [3H]. "
            "Matrices from PyTorch or ONNX must be transposed."
        )
    return _finite({name: weights[name] for name in NAMES}, owner)


def _finite(weights: Arrays, owner: str) -> Arrays:
    for name, weight in weights.items():
        if not (np.can_cast(weight.dtype, np.float64) and np.all(abs(weight) <= np.finfo(np.float32).max)):
            raise UserError(f"{owner}: {name} ({weight.dtype}) is not all finite numbers. Save the weights again.")
    return {name: weight.astype(np.float32) for name, weight in weights.items()}


@contextmanager
def _opened(path: str | os.PathLike[str]) -> Iterator[tuple[list[str], Callable[[str], np.ndarray]]]:
    """The names in the file, and a way to read each. No code in it runs."""
    try:
        file = _locate(path)
        if os.path.isfile(f"{file}.index"):
            from seqexp.backend.runtime import tf

            with tempfile.TemporaryDirectory() as scratch:
                if re.search(r"[][*?]", str(file.parent)):  # TensorFlow would take the path for a pattern
                    Path(scratch, "link").symlink_to(file.parent)
                    file = Path(scratch, "link", file.name)
                reader = tf.train.load_checkpoint(str(file))
                keys = _checkpoint_keys(reader)
                yield list(keys), lambda name: np.asarray(reader.get_tensor(keys[name]))
        elif file.suffix in (".h5", ".keras"):
            arrays = _keras_arrays(file)
            yield list(arrays), arrays.__getitem__
        else:
            with file.open("rb") as opened, np.lib.npyio.NpzFile(opened, allow_pickle=False) as archive:
                yield archive.files, lambda key: np.asarray(archive[key])
    except UserError:
        raise
    except Exception as error:  # zipfile, NumPy and TensorFlow have dozens of ways to say that the bytes are wrong
        reason = " ".join(str(error).split())[:200].rstrip(".")
        raise UserError(
            f"Cannot read {path} as an .npz of plain arrays, a TensorFlow checkpoint or a Keras model: {reason}. "
            "Copy it again."
        ) from None


def _checkpoint_keys(reader: Any) -> dict[str, str]:
    """Each key by its name. A layer's weight is named by the path through that layer.

    `tf.train.Checkpoint` takes the shortest path to a variable as its key, and that often leads through the optimizer.
    """
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    names = {key: key for key in reader.get_variable_to_shape_map()}
    if _OBJECT_GRAPH in names:
        nodes = TrackableObjectGraph.FromString(reader.get_tensor(_OBJECT_GRAPH)).nodes
        paths = {0: ""}
        for number, node in enumerate(nodes):  # they are stored breadth first
            for child in node.children:
                path = f"{paths.get(number, '')}/{child.local_name}".lstrip("/")
                paths.setdefault(child.node_id, path)
                if child.local_name in NAMES:
                    names |= {value.checkpoint_key: path for value in nodes[child.node_id].attributes}
    return {name: key for key, name in names.items()}


def _keras_arrays(file: Path) -> Arrays:
    """The weights in a Keras model's `.weights.h5` or `.keras` file, by their layers' paths."""
    import h5py

    arrays: Arrays = {}

    def add(key: str, item: Any) -> None:
        if isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual):  # those would read other files
            array = np.asarray(item)
            arrays[key.replace("/vars/", "/")] = np.array(array.tobytes()) if key.endswith(f"/{ORDER}") else array

    source: Path | io.BytesIO = file
    if file.suffix == ".keras":
        with zipfile.ZipFile(file) as archive:
            source = io.BytesIO(archive.read("model.weights.h5"))
    with h5py.File(source, "r") as weights:
        weights.visititems(add)
    return arrays


def _locate(path: str | os.PathLike[str]) -> Path:
    """A file of weights, or a checkpoint's prefix: from that, from one of its files, or from its folder."""
    if not _exists(os.fspath(path)):
        raise UserError(f"There is no file or checkpoint {path}. {where_it_lies(path)}")
    file = Path(path).expanduser().absolute()
    if os.path.isfile(f"{file}.index"):
        return file
    if not file.is_dir() and file.name != "checkpoint":
        if _PART.search(file.name) and not os.path.isfile(_PART.sub(".index", str(file))):
            raise UserError(f"{path} is part of a checkpoint whose .index file is missing. Copy that too.")
        return Path(_PART.sub("", str(file)))
    folder = file if file.is_dir() else file.parent
    if (folder / EXPORTED).is_file():
        if (folder / TRAINED).is_file():
            raise UserError(f"The folder {path} holds {EXPORTED} and, from further training, {TRAINED}. Name one.")
        return folder / EXPORTED
    prefixes = [index.with_suffix("") for index in (*folder.glob("*.index"), *folder.glob("variables/*.index"))]
    if len(prefixes) > 1 and (folder / "checkpoint").is_file():
        from seqexp.backend.runtime import tf

        # By its name alone: the path is often that of the machine that wrote it.
        latest = re.split(r"[/\\]", tf.train.get_checkpoint_state(str(folder)).model_checkpoint_path)[-1]
        prefixes = [prefix for prefix in prefixes if prefix.name == latest] or prefixes
    if len(prefixes) != 1:
        raise UserError(f"The folder {path} holds {len(prefixes)} checkpoints. Name one, or an .npz file.")
    return prefixes[0]


def _exists(path: str) -> bool:
    return bool(path) and any(os.path.exists(os.path.expanduser(path) + ending) for ending in ("", ".index"))

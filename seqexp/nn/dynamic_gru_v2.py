"""The Ascend NPU's `DynamicGRUV2` layer, for any machine. Its equations are those of `DynamicGRUV2Cell`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from itertools import count
from typing import Any, Literal, NamedTuple

import keras
import numpy as np
import tensorflow as tf  # before `runtime`, which would choose its settings: here TensorFlow is the user's own

from seqexp.backend.runtime import Tensor
from seqexp.errors import UserError
from seqexp.formats import vendor_weights
from seqexp.nn.cell import Product
from seqexp.nn.cells import DynamicGRUV2Cell
from seqexp.nn.npu_rounding import device_matmul
from seqexp.nn.products import flat, like_window
from seqexp.nn.scan.reference import scan

_WEIGHTS = vendor_weights.NAMES
_builds = count()


class Results(NamedTuple):
    """Each is [T,B,H]."""

    y: Tensor
    output_h: Tensor
    update: Tensor
    reset: Tensor
    new: Tensor
    hidden_new: Tensor


@keras.saving.register_keras_serializable("seqexp")
class DynamicGRUV2(keras.layers.Layer, tf.Module):
    """The vendor's constructor, call and results, as a Keras layer. The first call, or `build`, makes the weights.

    With `dtype=tf.float16` it rounds as the device does. `is_training` changes nothing. Further keywords, such as
    `name` and `trainable`, are those of any Keras layer.
    """

    name = ""  # Keras assigns to it, and tf.Module's is read-only

    def __init__(
        self,
        hidden_size: int,
        dtype: Any,
        direction: str = "UNIDIRECTIONAL",
        cell_depth: int = 1,
        keep_prob: float = 1.0,
        cell_clip: float = -1.0,
        num_proj: int = 0,
        time_major: bool = True,
        activation: str = "tanh",
        gate_order: Literal["zrh", "rzh"] = "zrh",
        reset_after: bool = True,
        is_training: bool = True,
        **options: Any,
    ) -> None:
        if keras.backend.backend() != "tensorflow":
            raise UserError(f"DynamicGRUV2 cannot run on {keras.backend.backend()}. Set KERAS_BACKEND=tensorflow.")
        if tf.float16 != dtype and tf.float32 != dtype:  # TensorFlow's side knows NumPy's types and their names
            raise UserError(f"dtype={dtype!r}: the device supports only tf.float16 and tf.float32. Choose one.")
        if _in_v1_graph():
            # The graph numbers equal scopes. Keras would count on from earlier graphs, and no Saver could restore.
            options.setdefault("name", "dynamic_gruv2")
        super().__init__(dtype=tf.as_dtype(dtype).name, **options)
        self.supports_jit = False  # XLA has no gradient for a loop of unknown length
        for name, given, supported, cure in (
            ("direction", direction, "UNIDIRECTIONAL", "Run a second layer over the reversed inputs."),
            ("cell_depth", cell_depth, 1, "Stack several layers."),
            ("keep_prob", keep_prob, 1.0, "Apply dropout between the layers."),
            ("cell_clip", cell_clip, -1.0, "Leave it out."),
            ("num_proj", num_proj, 0, "Project y after the layer."),
            ("time_major", time_major, True, "Transpose the inputs to [T,B,I]."),
            ("activation", activation, "tanh", "Leave it out."),
            ("reset_after", reset_after, True, "The GRU that resets before its product is cell=gru."),
        ):
            if given != supported:
                raise UserError(f"{name}={given!r}: the device supports only {name}={supported!r}. {cure}")
            setattr(self, name, supported)
        if not isinstance(hidden_size, int | np.integer) or hidden_size < 1:
            raise UserError(f"hidden_size={hidden_size!r}: give a whole number of units, 1 or more.")
        if gate_order not in ("zrh", "rzh"):
            raise UserError(f"gate_order={gate_order!r}: choose 'zrh' or 'rzh'.")
        self.hidden_size: int = int(hidden_size)
        self.gate_order: Literal["zrh", "rzh"] = gate_order
        self.is_training = is_training
        self.weight_input: keras.Variable = None
        self.weight_hidden: keras.Variable = None
        self.bias_input: keras.Variable = None
        self.bias_hidden: keras.Variable = None

    def build(self, input_shape: Sequence[int | None]) -> None:
        """Make the weights for inputs of the shape [T,B,I], unless they exist."""
        width = self._width(input_shape)
        if self.built:
            return
        bound = self.hidden_size**-0.5

        def draw(shape: tuple[int, ...], dtype: str) -> Tensor:
            return tf.random.uniform(shape, -bound, bound, dtype)

        declared = self._cell().weights(width)
        with keras.name_scope(vendor_weights.SCOPE):
            for name in _WEIGHTS:
                setattr(self, name, keras.Variable(draw, declared[name].shape, self.dtype, self.trainable, name=name))
        self._build_number = next(_builds)
        # A tf.Module that holds this layer looks here, and only for tf.Variables. Checkpoints must not see them twice.
        self.__dict__["_tf_variables"] = tuple(weight.value for weight in self.weights)

    def save_weights(self, path: str | os.PathLike[str]) -> None:
        """Write an .npz for `load_weights` and `init_from`, with names such as `LAYER/dynamicgruv2/bias_input`."""
        if not self.built:
            raise UserError("This layer has no weights yet. Call it, or its build, first.")
        variables = {name: getattr(self, name).value for name in _WEIGHTS}
        values = _session().run(variables) if _in_v1_graph() else {name: v.numpy() for name, v in variables.items()}
        vendor_weights.write_operator(path, self.name, values, self.gate_order)

    def load_weights(self, path: str | os.PathLike[str], scope: str | None = None) -> None:
        """Take the vendor's four weights from any file that `init_from` reads. `scope` picks one of several layers."""
        operators = vendor_weights.read_operators(path, self.gate_order, [] if scope is None else [scope])
        if len(operators) > 1:
            raise UserError(f"{path} holds several operators: {', '.join(operators)}. Choose one with scope=.")
        (values,) = operators.values()
        size = len(values["weight_hidden"])
        if size != self.hidden_size:
            raise UserError(
                f"{path} holds {size} units, and this layer has {self.hidden_size}. Set hidden_size={size}."
            )
        if max(abs(value).max() for value in values.values()) > float(np.finfo(self.dtype).max):
            raise UserError(f"{path} holds weights too large for {self.dtype}. Set dtype=tf.float32.")
        self.build((None, None, len(values["weight_input"])))
        assigned = [getattr(self, name).value.assign(value.astype(self.dtype)) for name, value in values.items()]
        if _in_v1_graph():
            _session().run(assigned)

    def get_config(self) -> dict[str, Any]:
        """What Keras needs to make the layer again."""
        own = {name: getattr(self, name) for name in ("hidden_size", "dtype", "gate_order", "is_training")}
        return super().get_config() | own

    def save_own_variables(self, store: Any) -> None:
        """Keras would number the weights. Under the vendor's names, `init_from` finds them in a model's file."""
        if self.built:
            for name in _WEIGHTS:
                store[name] = getattr(self, name).numpy()
            store[vendor_weights.ORDER] = np.frombuffer(self.gate_order.encode(), np.uint8)  # Keras stores no text
            store[vendor_weights.PLACE] = np.array(self._build_number)

    def load_own_variables(self, store: Any) -> None:
        """Read what `save_own_variables` wrote."""
        if store.keys():
            values = {name: np.asarray(store[name]) for name in _WEIGHTS}
            stored_order = np.asarray(store[vendor_weights.ORDER]).tobytes().decode()
            self.build((None, None, len(values["weight_input"])))
            for name, value in vendor_weights.reorder(values, stored_order, self.gate_order).items():
                getattr(self, name).assign(value)
        elif self.built:
            raise UserError(f"The file holds no weights for the layer {self.name}. Save the model once it is built.")

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Tensor, seq_length: Tensor = None, init_h: Tensor = None, **options: Any) -> Results:
        """`inputs` is [T,B,I], `seq_length` [B] and `init_h` [B,H]. Past a row's length, its state stands still."""
        # To Keras a list is several arguments.
        given = [tf.convert_to_tensor(x) if isinstance(x, list | tuple) else x for x in (inputs, seq_length, init_h)]
        return super().__call__(*given, **options)

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Tensor, seq_length: Tensor = None, init_h: Tensor = None) -> Results:
        """What Keras runs for `__call__`."""
        inputs_TBI = self._converted(inputs)
        self._width(inputs_TBI.shape)
        cell = self._cell()
        multiply = device_matmul if self.dtype == tf.float16 else tf.matmul
        weights = {name: tf.cast(getattr(self, name), tf.float32) for name in _WEIGHTS}
        first_BH = self._first_state(init_h, inputs_TBI)
        valid_TB = _valid(seq_length, inputs_TBI)

        def project(values_TBI: Tensor) -> Tensor:
            return multiply(flat(values_TBI), weights["weight_input"]) + weights["bias_input"]

        projected_TBG = like_window(project(tf.where(valid_TB[..., None], inputs_TBI, 0.0)), inputs_TBI)
        never_TB = tf.zeros_like(valid_TB)
        y, _, gates = scan(cell, weights, projected_TBG, (first_BH,), (first_BH,), valid_TB, never_TB, multiply)
        if seq_length is not None:
            # The gates see the padding as it was given. The scan must not: a NaN there would reach the gradient.
            before_TBH = tf.concat([first_BH[None], y[:-1]], 0)
            step = cell.step(project(inputs_TBI), (flat(before_TBH),), Product(weights, multiply))
            gates = {name: like_window(gate, inputs_TBI) for name, gate in step.gates.items()}
        # As on the device, the gradient flows from y and from the last step of output_h alone.
        results = [y, tf.concat([tf.stop_gradient(y[:-1]), y[-1:]], 0)]
        results += [tf.stop_gradient(gates[name]) for name in cell.gate_names]
        shape = (*inputs_TBI.shape[:2], self.hidden_size)
        return Results(*(tf.ensure_shape(tf.cast(result, self.dtype), shape) for result in results))

    def _width(self, input_shape: Sequence[int | None]) -> int:
        """I of [T,B,I], which must suit any weights that exist."""
        shape = tf.TensorShape(input_shape)
        width = shape.as_list()[2] if shape.rank == 3 else None
        if width is None:
            raise UserError(f"inputs has the shape {shape}. Give [T,B,I], with I known.")
        built = self.weight_input.shape[0] if self.built else width
        if built != width:
            raise UserError(f"This layer's weights read {built} numbers a step, not {width}. Make another layer.")
        return width

    def _cell(self) -> DynamicGRUV2Cell:
        return DynamicGRUV2Cell(self.hidden_size, self.gate_order)

    def _converted(self, values: Tensor) -> Tensor:
        """Rounded to the layer's type, and held in float32."""
        return tf.cast(tf.cast(values, self.dtype), tf.float32)

    def _first_state(self, init_h: Tensor, inputs_TBI: Tensor) -> Tensor:
        shape = tf.TensorShape((inputs_TBI.shape[1], self.hidden_size))
        first_BH = tf.zeros((tf.shape(inputs_TBI)[1], self.hidden_size)) if init_h is None else self._converted(init_h)
        if not shape.is_compatible_with(first_BH.shape):
            raise UserError(f"init_h has the shape {first_BH.shape}. Give [B,H], which is {shape}.")
        return tf.ensure_shape(first_BH, shape)


def _in_v1_graph() -> bool:
    return not tf.compat.v1.executing_eagerly_outside_functions()


def _session() -> Any:
    """The session that holds the values of a graph's variables."""
    session = tf.compat.v1.get_default_session()
    if session is None:
        raise UserError("In a graph, a session holds the weights. Call this inside `with tf.compat.v1.Session():`.")
    return session


def _valid(seq_length: Tensor, inputs_TBI: Tensor) -> Tensor:
    """[T,B]: the steps within each row's length."""
    if inputs_TBI.shape[0] == 0:
        raise UserError(f"inputs has the shape {inputs_TBI.shape}, with no step. Give one or more, and seq_length=0.")
    steps, rows, _ = tf.unstack(tf.shape(inputs_TBI))
    if seq_length is None:
        return tf.ensure_shape(tf.fill((steps, rows), True), inputs_TBI.shape[:2])
    lengths_B = tf.convert_to_tensor(seq_length)
    if not (lengths_B.dtype.is_integer and lengths_B.shape.is_compatible_with(inputs_TBI.shape[1:2])):
        raise UserError(
            f"seq_length is {lengths_B.dtype.name} of the shape {lengths_B.shape}. "
            f"Give int32 [B], which is {inputs_TBI.shape[1:2]}."
        )
    lengths_B = tf.cast(lengths_B, tf.int32)
    within = tf.reduce_all((lengths_B >= 0) & (lengths_B <= steps))
    problem = "seq_length must lie between 0 and T, the first dimension of inputs."
    if tf.executing_eagerly() and not within:
        raise UserError(f"{problem} T is {steps}, and the lengths go from {min(lengths_B)} to {max(lengths_B)}.")
    with tf.control_dependencies([tf.debugging.Assert(within, [problem])]):
        return tf.ensure_shape(tf.range(steps)[:, None] < lengths_B, inputs_TBI.shape[:2])

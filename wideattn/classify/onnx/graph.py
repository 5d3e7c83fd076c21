"""An ONNX graph that is written as NumPy code is: `graph.MatMul(x, weight)` adds a node."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

_OPSET, _IR_VERSION = 20, 9  # the first with Gelu

Value = str
"""The name of a node's output."""


class Graph:
    def __init__(self) -> None:
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[onnx.TensorProto] = []
        self._by_identity: dict[int, tuple[Any, Value]] = {}

    def __getattr__(self, operator: str) -> Callable[..., Value]:
        def add(*inputs: Any, **attributes: Any) -> Value:
            names, output = list(map(self._value, inputs)), f"{operator}_{len(self._nodes)}"
            self._nodes.append(helper.make_node(operator, names, [output], **attributes))
            return output

        return add

    def _value(self, given: Any) -> Value:
        """Python's numbers become float32 and int64. An array is stored only once."""
        if isinstance(given, Value):
            return given
        if id(given) not in self._by_identity:
            array, name = np.asarray(given), f"constant_{len(self._constants)}"
            array = array.astype(np.float32) if array.dtype.kind == "f" else array
            self._constants.append(numpy_helper.from_array(array, name))
            self._by_identity[id(given)] = given, name  # kept, so that its id stays its own
        return self._by_identity[id(given)][1]

    def model(
        self,
        tokens: Sequence[int | str],
        logits: Value,
        shape: Sequence[int | str],
        has_values: bool = False,
    ) -> bytes:
        """The serialised model from "tokens", and any "values" of their shape, to "logits"."""
        inputs = [helper.make_tensor_value_info("tokens", onnx.TensorProto.INT64, tokens)]
        if has_values:
            inputs.append(helper.make_tensor_value_info("values", onnx.TensorProto.FLOAT, tokens))
        graph = helper.make_graph(
            [*self._nodes, helper.make_node("Identity", [logits], ["logits"])],
            "wideattn",
            inputs,
            [helper.make_tensor_value_info("logits", onnx.TensorProto.FLOAT, shape)],
            self._constants,
        )
        opsets = [helper.make_opsetid("", _OPSET)]
        return helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION
        ).SerializeToString()

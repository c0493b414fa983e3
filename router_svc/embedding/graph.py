"""Assembles an int8 ONNX graph from a BERT or XLM-R sentence-transformers checkpoint.

The graph takes the token ids of one text, unpadded, and gives its pooled unit vector.
"""

from pathlib import Path
from typing import Any, Literal

import msgspec
import numpy as np
import onnx
import safetensors
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

_CONTRIB = "com.microsoft"
_FLOATS = {"F32": TensorProto.FLOAT, "F16": TensorProto.FLOAT16, "BF16": TensorProto.BFLOAT16}
_WORDS = "embeddings.word_embeddings.weight"


class _Config(msgspec.Struct):
    model_type: Literal["bert", "xlm-roberta"]
    hidden_size: int
    num_attention_heads: int
    num_hidden_layers: int
    layer_norm_eps: float = 1e-12
    pad_token_id: int = 0
    hidden_act: Literal["gelu"] = "gelu"
    position_embedding_type: Literal["absolute"] = "absolute"


class _Module(msgspec.Struct):
    type: str


def assemble(checkpoint: Path, target: Path) -> None:
    """Write the graph to `target`. A checkpoint of another shape raises ValueError."""
    config = msgspec.json.decode((checkpoint / "config.json").read_bytes(), type=_Config)
    pooling = _pooling(checkpoint)
    builder = _Builder(config, _weights(checkpoint / "model.safetensors"))
    onnx.save(builder.model(pooling), target)


def _pooling(checkpoint: Path) -> str:
    for module in msgspec.json.decode(
        (checkpoint / "modules.json").read_bytes(), type=list[_Module]
    ):
        if not module.type.endswith((".Transformer", ".Pooling", ".Normalize")):
            raise ValueError(f"it needs the module {module.type}")
    settings = msgspec.json.decode(
        (checkpoint / "1_Pooling/config.json").read_bytes(), type=dict[str, Any]
    )
    modes = [key for key, on in settings.items() if key.startswith("pooling_mode_") and on]
    match modes or [str(settings.get("pooling_mode"))]:
        case ["pooling_mode_cls_token" | "cls"]:
            return "cls"
        case ["pooling_mode_mean_tokens" | "mean"]:
            return "mean"
        case other:
            raise ValueError(f"it pools by {other}, not by CLS or mean")


def _weights(file: Path) -> dict[str, NDArray[Any]]:
    tensors = {
        name: np.frombuffer(
            tensor["data"], helper.tensor_dtype_to_np_dtype(_FLOATS[tensor["dtype"]])
        ).reshape(tensor["shape"])
        for name, tensor in safetensors.deserialize(file.read_bytes())  # type: ignore[no-untyped-call]
        if tensor["dtype"] in _FLOATS
    }
    return {name.removeprefix("bert.").removeprefix("roberta."): t for name, t in tensors.items()}


def _quantise_rows(matrix: NDArray[np.float32]) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    """Overwrites `matrix`, which for a multilingual vocabulary is hundreds of megabytes."""
    scale = np.maximum(np.maximum(matrix.max(axis=1), -matrix.min(axis=1)), 1e-12) / 127
    matrix /= scale[:, None]
    return np.rint(matrix, out=matrix).astype(np.int8), scale


class _Builder:
    def __init__(self, config: _Config, weights: dict[str, NDArray[Any]]) -> None:
        self._config = config
        self._weights = weights
        self._nodes: list[onnx.NodeProto] = []
        self._constants: list[TensorProto] = []

    def model(self, pooling: str) -> onnx.ModelProto:
        hidden = self._embeddings("ids")
        layers = self._config.num_hidden_layers
        for layer in range(layers):
            first_token_only = pooling == "cls" and layer == layers - 1
            hidden = self._layer(hidden, f"encoder.layer.{layer}", first_token_only)
        pooled = self._op("ReduceMean", hidden, axes=[1], keepdims=0)
        vector = self._op("LpNormalization", pooled)
        graph = helper.make_graph(
            self._nodes,
            "encoder",
            [helper.make_tensor_value_info("ids", TensorProto.INT64, [1, "tokens"])],
            [
                helper.make_tensor_value_info(
                    vector, TensorProto.FLOAT, [1, self._config.hidden_size]
                )
            ],
            self._constants,
        )
        opsets = [helper.make_opsetid("", 17), helper.make_opsetid(_CONTRIB, 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=8)

    def _embeddings(self, ids: str) -> str:
        table, scale = _quantise_rows(self._weight(_WORDS))
        words = self._op(
            "Mul",
            self._op("Cast", self._op("Gather", table, ids), to=TensorProto.FLOAT),
            self._op("Gather", scale[:, None], ids),
        )
        # XLM-R counts positions from just after its padding token.
        first = self._config.pad_token_id + 1 if self._config.model_type == "xlm-roberta" else 0
        positions = (
            self._weight("embeddings.position_embeddings.weight")[first:]
            + self._weight("embeddings.token_type_embeddings.weight")[0]
        )
        used = self._op("Slice", positions, np.zeros(1, np.int64), self._op("Shape", ids, start=1))
        return self._add_and_normalise(words, used, "embeddings")

    def _layer(self, hidden: str, name: str, first_token_only: bool) -> str:
        key = self._dense(hidden, f"{name}.attention.self.key")
        value = self._dense(hidden, f"{name}.attention.self.value")
        if first_token_only:
            hidden = self._op("Gather", hidden, np.zeros(1, np.int64), axis=1)
        query = self._dense(hidden, f"{name}.attention.self.query")
        heads = self._config.num_attention_heads
        mixed = self._op("MultiHeadAttention", query, key, value, domain=_CONTRIB, num_heads=heads)
        mixed = self._dense(mixed, f"{name}.attention.output.dense")
        hidden = self._add_and_normalise(hidden, mixed, f"{name}.attention.output")
        wide = self._op("Gelu", self._dense(hidden, f"{name}.intermediate.dense"), domain=_CONTRIB)
        narrow = self._dense(wide, f"{name}.output.dense")
        return self._add_and_normalise(hidden, narrow, f"{name}.output")

    def _dense(self, hidden: str, name: str) -> str:
        matrix, scale = _quantise_rows(self._weight(f"{name}.weight"))
        bias = self._weight(f"{name}.bias")
        no_zero_point = ""
        return self._op(
            "DynamicQuantizeMatMul", hidden, matrix.T, scale, no_zero_point, bias, domain=_CONTRIB
        )

    def _add_and_normalise(self, left: str, right: str, name: str) -> str:
        return self._op(
            "LayerNormalization",
            self._op("Add", left, right),
            self._weight(f"{name}.LayerNorm.weight"),
            self._weight(f"{name}.LayerNorm.bias"),
            epsilon=self._config.layer_norm_eps,
        )

    def _weight(self, name: str) -> NDArray[np.float32]:
        if name not in self._weights:
            raise ValueError(f"its weights lack {name}")
        return self._weights.pop(name).astype(np.float32)

    def _op(self, kind: str, *inputs: str | NDArray[Any], **attributes: Any) -> str:
        names = [item if isinstance(item, str) else self._constant(item) for item in inputs]
        output = f"{kind}_{len(self._nodes)}"
        self._nodes.append(helper.make_node(kind, names, [output], **attributes))
        return output

    def _constant(self, value: NDArray[Any]) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(numpy_helper.from_array(value, name))
        return name

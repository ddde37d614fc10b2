"""A BERT encoder in NumPy, for a model that is published without an ONNX file."""

from collections.abc import Mapping
from typing import Any

import numpy as np


class Bert:
    """Gives each token's state or, if the model has a classifier, each text's logits."""

    def __init__(self, weights: Mapping[str, Any], config: Mapping[str, Any]) -> None:
        self._config = config
        self._weights = {
            name.removeprefix("bert."): np.asarray(array, np.float32)
            for name, array in weights.items()
        }

    def __call__(self, inputs: Mapping[str, Any]) -> Any:
        ids, weights = inputs["input_ids"], self._weights
        states = (
            weights["embeddings.word_embeddings.weight"][ids]
            + weights["embeddings.position_embeddings.weight"][: ids.shape[1]]
            + weights["embeddings.token_type_embeddings.weight"][inputs["token_type_ids"]]
        )
        states = self._normalized(states, "embeddings")
        padding = (1 - inputs["attention_mask"][:, None, None, :]).astype(np.float32) * -1e9
        for number in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            attended = self._attend(states, padding, f"{layer}.attention.self")
            states = self._added(states, attended, f"{layer}.attention.output")
            wide = _gelu(self._dense(states, f"{layer}.intermediate.dense"))
            states = self._added(states, wide, f"{layer}.output")
        if "classifier.weight" not in weights:
            return states
        return self._dense(np.tanh(self._dense(states[:, 0], "pooler.dense")), "classifier")

    def _attend(self, states: Any, padding: Any, name: str) -> Any:
        by_head = (*states.shape[:2], self._config["num_attention_heads"], -1)
        query, key, value = (
            self._dense(states, f"{name}.{part}").reshape(by_head).swapaxes(1, 2)
            for part in ("query", "key", "value")
        )
        scores = (query * query.shape[-1] ** -0.5) @ key.swapaxes(2, 3) + padding
        scores = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = scores @ value / scores.sum(-1, keepdims=True)
        return mixed.swapaxes(1, 2).reshape(states.shape)

    def _added(self, states: Any, update: Any, name: str) -> Any:
        return self._normalized(states + self._dense(update, f"{name}.dense"), name)

    def _dense(self, x: Any, name: str) -> Any:
        flat = x.reshape(-1, x.shape[-1]) @ self._weights[f"{name}.weight"].T
        return (flat + self._weights[f"{name}.bias"]).reshape(*x.shape[:-1], -1)

    def _normalized(self, x: Any, name: str) -> Any:
        x = x - x.mean(-1, keepdims=True)
        x /= np.sqrt((x * x).mean(-1, keepdims=True) + self._config["layer_norm_eps"])
        weights = self._weights
        return x * weights[f"{name}.LayerNorm.weight"] + weights[f"{name}.LayerNorm.bias"]


def _gelu(x: Any) -> Any:
    """The usual approximation by tanh, since NumPy has no error function."""
    return 0.5 * x * (1 + np.tanh(x * (0.7978845608 + 0.0356774081 * x * x)))

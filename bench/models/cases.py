"""The models, with random weights in f32. Training is forward and backward.

This imports nothing, since the GPU bundle lists them on a host that may lack their libraries.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Case(NamedTuple):
    title: str
    size: tuple[int, ...]  # batch and length, or batch, height and width
    trains: bool
    library: str
    name: str  # in that library
    settings: Mapping[str, Any] = {}

    @property
    def label(self) -> str:
        size = "x".join(map(str, self.size))
        return f"{self.title}, {size}, {'training' if self.trains else 'inference'}"


def _layers(count: int, width: int, heads: int, inner: int, **more: int) -> dict[str, int]:
    names = "num_hidden_layers", "hidden_size", "num_attention_heads", "intermediate_size"
    return dict(zip(names, (count, width, heads, inner), strict=True), vocab_size=1000, **more)


_BERT = "transformers", "Bert", _layers(3, 384, 12, 1536, attention_probs_dropout_prob=0)
_QWEN = "transformers", "Qwen3", _layers(4, 512, 8, 1536, num_key_value_heads=4, head_dim=64)
_GEMMA = "transformers", "Gemma3Text", _layers(3, 256, 4, 768, num_key_value_heads=1, head_dim=64)

CASES = {
    "bert": Case("BERT", (8, 128), False, *_BERT),
    "bert-training": Case("BERT", (8, 128), True, *_BERT),
    "qwen": Case("Qwen3", (1, 1), False, *_QWEN),
    "gemma": Case("Gemma 3", (4, 256), True, *_GEMMA),
    "convnext": Case("ConvNeXt V2", (4, 224, 224), False, "timm", "convnextv2_atto"),
    "convnext-training": Case("ConvNeXt V2", (4, 160, 160), True, "timm", "convnextv2_atto"),
    "efficientnet": Case("EfficientNet B0", (8, 128, 128), True, "timm", "efficientnet_b0"),
    "resnet": Case("ResNet-18", (8, 128, 128), True, "timm", "resnet18"),
}

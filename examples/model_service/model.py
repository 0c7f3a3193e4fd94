"""Only workers import this module, so heavy libraries and weights belong here."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, Truncation

from glasspool import register, worker_state

MAX_TOKENS = 256
MAX_PADDING = 16  # One more run of the model costs about as much as this many tokens.


def find(source: str, file: str) -> str:
    """The path of a model's file. `source` is a folder, or a name on Hugging Face."""
    return str(Path(source, file) if Path(source).is_dir() else hf_hub_download(source, file))


def of_similar_length(lengths: list[int]) -> Iterator[list[int]]:
    """Groups of positions. A run pads every text to its longest, and padding takes time too."""
    group: list[int] = []
    for at in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group and (lengths[at] - lengths[group[-1]]) * len(group) > MAX_PADDING:
            yield group
            group = []
        group.append(at)
    yield group


class Embedder:
    def __init__(self, source: str) -> None:
        tokenizer = Tokenizer.from_file(find(source, "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Each worker has one core.
        self._session = onnxruntime.InferenceSession(find(source, "onnx/model.onnx"), options)

    def embed(self, texts: list[str]) -> list[list[float]]:
        """A vector of length 1 for each text."""
        tokens = [each.ids for each in self._tokenizer.encode_batch(texts)]
        vectors: dict[int, list[float]] = {}
        for places in of_similar_length([len(each) for each in tokens]):
            vectors.update(zip(places, self._run([tokens[at] for at in places]), strict=True))
        return [vectors[at] for at in range(len(texts))]

    def _run(self, tokens: list[list[int]]) -> list[list[float]]:
        ids = np.zeros((len(tokens), max(map(len, tokens))), np.int64)
        mask = np.zeros_like(ids)
        for row, each in enumerate(tokens):
            ids[row, : len(each)], mask[row, : len(each)] = each, 1
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        sums = (self._session.run(None, inputs)[0] * mask[..., None]).sum(axis=1)
        vectors: list[list[float]] = (sums / np.linalg.norm(sums, axis=1, keepdims=True)).tolist()
        return vectors


@register
def load(source: str) -> Embedder:
    embedder = Embedder(source)
    embedder.embed(["A model that loads but cannot run must fail here, before it takes requests."])
    return embedder


@register
def embed_all(texts: list[str]) -> list[list[float]]:
    embedder: Embedder = worker_state()
    return embedder.embed(texts)

"""Runs the model service under uvicorn, with the real model."""

import contextlib
import json
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import pytest

from support.services import Service, eventually

pytestmark = pytest.mark.skipif(
    sys.version_info >= (3, 14), reason="the dev extra has no onnxruntime from Python 3.14"
)

NAME = "Xenova/all-MiniLM-L6-v2"
TEXTS = ["Red Shoes", "How do I reset my Password?", "A Long text. " * 20, "Paris", "Green Tea"]


@pytest.fixture(scope="module")
def model():
    """The model's folder."""
    try:
        from huggingface_hub import hf_hub_download

        hf_hub_download(NAME, "onnx/model.onnx")
        return Path(hf_hub_download(NAME, "tokenizer.json")).parent
    except Exception as error:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"cannot get {NAME}: {error!r}")


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    command = [sys.executable, "-m", "uvicorn", "--port=0", "--no-access-log"]
    log = tmp_path_factory.mktemp("service") / "log"
    env = {"RELOAD_TOKEN": "secret", "MODEL": NAME}
    with Service([*command, "examples.model_service.service:app"], log, **env) as service:
        yield service


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, timeout=60, trust_env=False) as client:
        yield client


def embed(client, text, tenant="acme"):
    response = client.post("/embed", json={"text": text}, headers={"tenant": tenant})
    return np.array(response.raise_for_status().json())


def reload(client, model, token="secret"):
    return client.post("/reload", json={"model": str(model)}, headers={"token": token})


def same(first, second):
    return np.allclose(first, second, atol=1e-4)


@contextlib.contextmanager
def under_load(client):
    """Gives a growing list of texts and their vectors. Any request that fails raises at the end."""
    answers, stop = [], threading.Event()

    def call(text):
        while not stop.is_set():
            answers.append((text, embed(client, text, tenant=text[:3])))
            client.get("/ready").raise_for_status()

    with ThreadPoolExecutor(len(TEXTS)) as threads:
        callers = [threads.submit(call, text) for text in TEXTS]
        try:
            eventually(lambda: answers or any(caller.done() for caller in callers))
            yield answers
        finally:
            stop.set()
    for caller in callers:
        caller.result()


def test_texts_that_mean_the_same_get_close_vectors(client):
    texts = "A man is eating food.", "Someone has a meal.", "The stock market fell."
    first, similar, other = (embed(client, text) for text in texts)
    assert first.shape == (384,) and first @ first == pytest.approx(1)
    assert first @ similar > 0.4 > 0.2 > first @ other


def test_odd_texts_are_embedded_or_refused(client):
    assert all(embed(client, text).shape == (384,) for text in ["", "\0", "word " * 2000])
    assert client.post("/embed", json={"text": "x" * 10_001}).status_code == 422


def test_a_reload_under_load_fails_no_request(client, model, tmp_path):
    # The same weights with a tokenizer that keeps capitals, which changes every vector here.
    tokenizer = json.loads((model / "tokenizer.json").read_text("utf-8"))
    tokenizer["normalizer"]["lowercase"] = False
    (tmp_path / "tokenizer.json").write_text(json.dumps(tokenizer))
    (tmp_path / "onnx").symlink_to(model / "onnx")

    old = {text: embed(client, text) for text in TEXTS}
    with under_load(client) as answers:
        assert reload(client, tmp_path).status_code == 204
        afterwards = [(text, embed(client, text)) for text in TEXTS * 4]
    new = {text: embed(client, text) for text in TEXTS}
    assert not any(same(old[text], new[text]) for text in TEXTS)
    assert all(same(vector, new[text]) for text, vector in afterwards)
    assert all(same(vector, old[text]) or same(vector, new[text]) for text, vector in answers)
    assert reload(client, model).status_code == 204


def test_a_bad_model_leaves_the_old_one_serving(client, model, tmp_path):
    (tmp_path / "tokenizer.json").symlink_to(model / "tokenizer.json")
    (tmp_path / "onnx").mkdir()
    (tmp_path / "onnx/model.onnx").write_text("not a model")

    old = {text: embed(client, text) for text in TEXTS}
    with under_load(client) as answers:
        response = reload(client, tmp_path)
        answers += [(text, embed(client, text)) for text in TEXTS]
    assert response.status_code == 422 and "model.onnx" in response.json()["detail"]
    assert all(same(vector, old[text]) for text, vector in answers)


def test_a_reload_needs_the_token(client, model):
    assert {reload(client, model, token).status_code for token in ("", "wrong")} == {403}

"""A service that turns text into vectors. Each worker loads the model, and the server never does.

pip install '.[model]'
RELOAD_TOKEN=secret uvicorn examples.model_service.service:app
curl localhost:8000/embed --json '{"text": "red shoes"}' -H 'tenant: acme'
curl localhost:8000/reload --json '{"model": "/models/new"}' -H 'token: secret'

MODEL chooses the first model. A model is a name on Hugging Face, or a folder that holds
tokenizer.json and onnx/model.onnx. The default, Xenova/all-MiniLM-L6-v2, is a download of 90 MB.
"""

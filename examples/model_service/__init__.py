"""A service that loads a model once in each worker, and never in the server.

uvicorn examples.model_service.service:app
curl 'localhost:8000/suggest?name=asincio'
"""

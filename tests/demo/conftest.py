import sys
from types import SimpleNamespace

import httpx
import pytest
from demo.receiver import Receiver

from support.services import Service


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    """The service without its load driver, sending spans to `receiver`."""
    with (
        Receiver() as receiver,
        Service(
            [sys.executable, "-m", "uvicorn", "--port=0", "examples.demo.service:app"],
            tmp_path_factory.mktemp("demo") / "log",
            OTEL_EXPORTER_OTLP_ENDPOINT=receiver.url,
            OTEL_BSP_SCHEDULE_DELAY="200",
        ) as service,
        httpx.Client(
            base_url=service.url, headers={"connection": "close"}, timeout=60, trust_env=False
        ) as web,
    ):
        yield SimpleNamespace(service=service, web=web, receiver=receiver)

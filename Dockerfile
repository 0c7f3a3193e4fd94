# The demo service and its load driver.
FROM python:3.13-slim AS build
WORKDIR /src
COPY pyproject.toml README.md LICENSE ./
COPY pool pool
COPY telemetry telemetry
RUN python -m venv /opt/venv && /opt/venv/bin/pip install --no-cache-dir ".[demo]"

FROM python:3.13-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends tini \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --create-home demo
COPY --from=build /opt/venv /opt/venv
WORKDIR /app
COPY examples examples
ENV PATH=/opt/venv/bin:$PATH PYTHONUNBUFFERED=1 HOST=0.0.0.0 PORT=8000 DURATION=0
USER 10001
EXPOSE 8000
HEALTHCHECK --interval=10s --start-period=20s \
    CMD ["python", "-c", "import os, urllib.request as r; r.urlopen(f'http://127.0.0.1:{os.environ[\"PORT\"]}/health', timeout=5)"]
# The children of a killed worker fall to process 1, which must reap them.
ENTRYPOINT ["tini", "--"]
CMD ["python", "-m", "examples.demo"]

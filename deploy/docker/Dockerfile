# From the root of the clone: docker build -f deploy/docker/Dockerfile --target rpdask -t rpdask:local .
FROM python:3.12-slim AS base
WORKDIR /src
COPY pyproject.toml requirements.lock README.md ./
COPY rpdask rpdask
# A new volume takes its owner from the folder that it is mounted on.
RUN pip install --no-cache-dir --constraint requirements.lock ".[all]" \
    && useradd --create-home --uid 1000 rpdask \
    && install -d -o rpdask -g rpdask /data
ENV NUMBA_CACHE_DIR=/home/rpdask/.cache/numba
WORKDIR /data

FROM base AS jupyter
RUN pip install --no-cache-dir --constraint /src/requirements.lock jupyterlab
USER 1000:1000
CMD ["jupyter", "lab", "--ip", "0.0.0.0", "--port", "8888", "--no-browser"]

FROM base AS rpdask
USER 1000:1000
CMD ["rpdask", "--help"]

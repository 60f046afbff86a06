# See docs/installing.md. Neither image has been built yet.
#   docker build --target cpu -t megabase .
#   docker build --target cuda -t megabase:cuda .

FROM python:3.11-slim AS wheel
COPY pyproject.toml README.md LICENSE /source/
COPY src /source/src
RUN pip wheel --no-deps --wheel-dir /dist /source

FROM python:3.11-slim AS base
# The caches must be writable by whichever user the container runs as.
ENV PIP_NO_CACHE_DIR=1 HOME=/tmp NUMBA_CACHE_DIR=/tmp/numba
COPY requirements.txt /dist/
COPY --from=wheel /dist /dist
WORKDIR /data
ENTRYPOINT ["megabase"]
CMD ["--help"]

# PyTorch's standard build brings CUDA's libraries and Triton, so the host needs only a driver.
FROM base AS cuda
# Triton compiles a small launcher in C.
RUN apt-get update && apt-get install --yes --no-install-recommends gcc libc6-dev \
    && rm -rf /var/lib/apt/lists/*
RUN pip install --constraint /dist/requirements.txt /dist/megabase-*.whl xgboost

FROM base AS cpu
# The index of PyTorch's CPU builds, which leave out several gigabytes of CUDA libraries.
ARG TORCH_INDEX=""
RUN pip install --constraint /dist/requirements.txt ${TORCH_INDEX:+--extra-index-url "$TORCH_INDEX"} \
    /dist/megabase-*.whl xgboost-cpu

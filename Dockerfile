# The base is any Debian or Ubuntu image with Python 3.10 or newer. docs/install.md has the commands for CPU, ROCm and CUDA.
ARG BASE=python:3.12-slim-trixie
FROM ${BASE}

RUN apt-get update \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends binutils bubblewrap clang-19 g++ make \
    && rm -rf /var/lib/apt/lists/*

WORKDIR /moe-arena
COPY . .
# A GPU image keeps its own torch, numpy and Triton.
RUN PIP_NO_CACHE_DIR=1 make .venv/.server

ENV PATH=/moe-arena/.venv/bin:$PATH
CMD ["make", "run"]

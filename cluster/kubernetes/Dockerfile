# From the repository's root: docker build -f cluster/kubernetes/Dockerfile -t REGISTRY/dcnn .
FROM python:3.14-slim
COPY pyproject.toml README.md /src/
COPY dcnn /src/dcnn
COPY cluster/kubernetes/retry.sh /usr/local/bin/
RUN pip install --no-cache-dir '/src[s3]' && useradd --create-home --uid 1000 dcnn
USER 1000
ENV NUMBA_CACHE_DIR=/tmp/numba MALLOC_MMAP_THRESHOLD_=33554432 MALLOC_TRIM_THRESHOLD_=134217728

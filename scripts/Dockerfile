# The image for scripts/kuberay-job.yaml. PyTorch brings its own CUDA libraries, so the nodes need only NVIDIA's driver.
FROM python:3.14-slim

# KubeRay's health probes call wget.
RUN apt-get update && apt-get install -y --no-install-recommends wget && rm -rf /var/lib/apt/lists/*

# Only these are copied, so that no data beside the checkout gets into the image.
COPY pyproject.toml README.md LICENSE scripts/constraints.txt /source/
COPY clusternet_ray /source/clusternet_ray
COPY search_spaces /source/search_spaces
# Submitting a job and the health probes need Ray's dashboard, which ray[default] brings.
RUN pip install --no-cache-dir --constraint /source/constraints.txt /source "ray[default]"

RUN useradd --create-home --uid 1000 ray
USER 1000
WORKDIR /home/ray
# Without this file, Ray's head asks cloud metadata addresses where it runs.
RUN echo '{}' >ray_bootstrap_config.yaml
ENV RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled: \
    NUMBA_CACHE_DIR=/home/ray/numba NVIDIA_DRIVER_CAPABILITIES=compute,utility

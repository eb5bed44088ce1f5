# From the repository's root, with a target of cpu, tpu, cuda or router:
#   docker build -f docker/Dockerfile --target cpu -t griffin-serve:cpu .

# The full image has a compiler. The kernels pick their instruction set at run time.
FROM python:3.11-bookworm AS wheel
WORKDIR /source
COPY pyproject.toml setup.py MANIFEST.in README.md LICENSE constraints.txt ./
COPY griffin_serve griffin_serve
RUN pip wheel --no-deps --wheel-dir /wheel . && cp constraints.txt /wheel

FROM python:3.11-slim-bookworm AS base
RUN useradd --create-home --uid 10001 griffin && install -d -o griffin /home/griffin/.cache
ENV PIP_NO_CACHE_DIR=1 PIP_ROOT_USER_ACTION=ignore
WORKDIR /home/griffin

FROM base AS router
RUN pip install vllm-router==0.1.17
COPY server/router.sh /usr/local/bin/router
USER 10001
EXPOSE 30000
ENTRYPOINT ["router", "--host", "0.0.0.0"]

FROM base AS server
COPY --from=wheel /wheel /wheel
ENV GRIFFIN_HOST=0.0.0.0 PIP_CONSTRAINT=/wheel/constraints.txt
EXPOSE 8000
HEALTHCHECK --start-period=30m \
  CMD ["python", "-c", "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
ENTRYPOINT ["griffin-serve"]
CMD ["serve"]

FROM server AS tpu
RUN pip install "$(ls /wheel/*.whl)[tpu]"
USER 10001

# CUDA's libraries come as wheels. The host supplies the driver.
FROM server AS cuda
RUN pip install "$(ls /wheel/*.whl)[cuda]"
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
USER 10001

FROM server AS cpu
RUN pip install /wheel/*.whl
USER 10001

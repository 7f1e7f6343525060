# From the root of a checkout: docker build -f cluster/Dockerfile -t uncap .
# torch from PyPI brings its own CUDA libraries, so this one image serves CPU and GPU nodes.
FROM python:3.11-slim-bookworm

# Java is for METEOR; KubeRay's probes call wget.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends default-jre-headless wget \
    && rm -rf /var/lib/apt/lists/*

COPY . /opt/uncap
RUN pip install --no-cache-dir --constraint /opt/uncap/constraints.txt /opt/uncap \
    && useradd --create-home --uid 1000 ray

USER ray
WORKDIR /home/ray
ENV HF_HUB_DISABLE_TELEMETRY=1 RAY_USAGE_STATS_ENABLED=0
# The default detector and encoder, so that a new node downloads nothing.
RUN python -c "from uncap.models.vision import registry as r; r.identify(r.DetectorConfig()); r.identify_encoder(r.EncoderConfig())"

CMD ["uncap", "doctor"]

# The runtime environment of a job, where the nodes have Ray and no uncap. From the root of a checkout:
#   ray job submit --runtime-env cluster/job-shipped.yaml -- python -m uncap fit ...
py_modules: [src/uncap]
pip: cluster/requirements.txt # Leave this out if the nodes have these libraries.
config:
  setup_timeout_seconds: 1800 # torch is a download of several gigabytes.
env_vars:
  HF_HUB_DISABLE_TELEMETRY: "1"
  PYTHONUNBUFFERED: "1"

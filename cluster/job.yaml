# The runtime environment of a job, where uncap is installed on every node:
#   ray job submit --runtime-env cluster/job.yaml -- uncap fit --images s3://... --sentences s3://... --out s3://...
# Give the nodes their keys through a role or a secret: whatever stands here shows in Ray's dashboard.
env_vars:
  HF_HUB_DISABLE_TELEMETRY: "1"
  PYTHONUNBUFFERED: "1"
  # AWS_ENDPOINT_URL: https://storage.example.org
  # AWS_DEFAULT_REGION: eu-west-1

# The runtime environment of run.sh, where uncap is installed on every node.
working_dir: cluster/papers
env_vars:
  RUNS: objects object-centric sre-coarse sre-fine graph-align graph-align-sre
  EXTRACT: detector.size=768 # More options of uncap extract,
  TRAIN: "" # and of uncap train.
  HF_HUB_DISABLE_TELEMETRY: "1"
  PYTHONUNBUFFERED: "1"

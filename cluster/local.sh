#!/usr/bin/env bash
# Usage: local.sh [NODES [CPUS]]
# Runs a Ray cluster of several nodes on this machine's loopback, to try jobs on, until Ctrl-C. By default 2 and 1.
set -euo pipefail
nodes=${1:-2} cpus=${2:-1}
[[ $nodes =~ ^[1-9][0-9]*$ && $cpus =~ ^[1-9][0-9]*$ ]] || { sed -n '2,3s/^# //p' "$0" >&2; exit 2; }

export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
export RAY_AUTH_MODE=token
if [ -z "${RAY_AUTH_TOKEN:-}${RAY_AUTH_TOKEN_PATH:-}" ]; then
  ray get-auth-token --generate > /dev/null  # It keeps one that is there.
  export RAY_AUTH_TOKEN_PATH=$HOME/.ray/auth_token
fi

# Unless it finds this file at home, Ray asks cloud metadata addresses where it is running. So it gets another home.
export HF_HOME=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface} XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}
export AWS_CONFIG_FILE=${AWS_CONFIG_FILE:-$HOME/.aws/config}
export AWS_SHARED_CREDENTIALS_FILE=${AWS_SHARED_CREDENTIALS_FILE:-$HOME/.aws/credentials}
home=$(mktemp -d)
echo '{}' > "$home/ray_bootstrap_config.yaml"
trap 'kill $(jobs -p) 2> /dev/null; wait; rm -rf "$home"' EXIT
trap 'exit 0' INT TERM

# `ray start` adds a second node only on an address that other machines can reach.
HOME=$home GLOO_SOCKET_IFNAME=${GLOO_SOCKET_IFNAME:-$([ "$(uname)" = Darwin ] && echo lo0 || echo lo)} python -c '
import signal, sys
from ray.cluster_utils import Cluster

nodes, cpus = map(int, sys.argv[1:])
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
cluster = Cluster()
cluster.add_node(num_cpus=cpus, gcs_server_port=6379, include_dashboard=True, dashboard_host="127.0.0.1")
for _ in range(1, nodes):
    cluster.add_node(num_cpus=cpus)
submit = "RAY_AUTH_MODE=token ray job submit --address http://127.0.0.1:8265 -- uncap ..."
print(f"{nodes} nodes are up. Submit with: {submit}", flush=True)
signal.pause()
' "$nodes" "$cpus" &
wait $!

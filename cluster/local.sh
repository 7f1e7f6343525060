#!/usr/bin/env bash
# Usage: local.sh [NODES [CPUS]]
# Runs a Ray cluster of several nodes on this machine's loopback, to try jobs on, until Ctrl-C. By default 2 and 1.
set -euo pipefail
nodes=${1:-2} cpus=${2:-1}
[[ $nodes =~ ^[1-9][0-9]*$ && $cpus =~ ^[1-9][0-9]*$ ]] || { sed -n '2,3s/^# //p' "$0" >&2; exit 2; }

export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0 RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=http://127.0.0.1:9/
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN_PATH=${RAY_AUTH_TOKEN_PATH:-$HOME/.ray/auth_token}
[ -n "${RAY_AUTH_TOKEN:-}" ] || [ -s "$RAY_AUTH_TOKEN_PATH" ] || ray get-auth-token --generate > /dev/null

# Unless it finds this file at home, Ray asks cloud metadata addresses where it is running. So it gets another home.
export HF_HOME=${HF_HOME:-${XDG_CACHE_HOME:-$HOME/.cache}/huggingface} XDG_CACHE_HOME=${XDG_CACHE_HOME:-$HOME/.cache}
export AWS_CONFIG_FILE=${AWS_CONFIG_FILE:-$HOME/.aws/config}
export AWS_SHARED_CREDENTIALS_FILE=${AWS_SHARED_CREDENTIALS_FILE:-$HOME/.aws/credentials}
home=$(mktemp -d)
echo '{}' > "$home/ray_bootstrap_config.yaml"
trap 'kill $(jobs -p) 2> /dev/null; wait; rm -rf "$home"' EXIT
trap 'exit 0' INT TERM

start() {
  local log=$home/$1.log
  shift
  HOME=$home ray start --block --node-ip-address=127.0.0.1 --num-cpus="$cpus" --dashboard-agent-listen-port=0 "$@" \
    > "$log" 2>&1 &
  until grep -qs "Ray runtime started" "$log"; do
    kill -0 $! 2> /dev/null || { cat "$log" >&2; exit 1; }
    sleep 0.5
  done
}
export PYTHONUNBUFFERED=1
start 1 --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats
for node in $(seq 2 "$nodes"); do
  start "$node" --address=127.0.0.1:6379 --min-worker-port=0 --max-worker-port=0
done
echo "$nodes nodes are up. Submit with: RAY_AUTH_MODE=token ray job submit --address http://127.0.0.1:8265 -- uncap ..."
wait

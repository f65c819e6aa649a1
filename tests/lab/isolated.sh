#!/usr/bin/env bash
# Run a command where it has no network but loopback, mounts of its own, and no process that can outlive it.
set -euo pipefail

isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
[ "$(id -u)" = 0 ] || isolate+=(--map-root-user)
if ! "${isolate[@]}" true; then
  echo "Skipped: the servers of these tests start only in a network namespace, and none can be made here."
  exit 0
fi

PYTHONPATH=$(cd "$(dirname "$0")/../.." && pwd)
export PYTHONPATH PATH=$PATH:/usr/sbin:/sbin
unset PYTHONDONTWRITEBYTECODE {http,https,all}_proxy {HTTP,HTTPS,ALL}_PROXY
# The shell stays as process 1, and reaps orphans.
exec "${isolate[@]}" bash -c 'ip link set lo up && "$@"; exit $?' - "$@"

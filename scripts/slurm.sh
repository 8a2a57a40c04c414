#!/usr/bin/env bash
# One sweep on a Ray cluster that lasts as long as the job:
#
#     sbatch scripts/slurm.sh DATA --out STUDY [other options of clusternet sweep]
#
# Activate the environment first. It must be on storage that all nodes share.
# A pre-empted job is requeued and resumes by itself. After the time limit, submit it again.
#SBATCH --job-name=clusternet
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --gpus-per-node=2
#SBATCH --mem=32G
#SBATCH --time=04:00:00
#SBATCH --requeue
set -euo pipefail

# Anyone who can reach a Ray port can run code as you, unless Ray asks for a token. srun passes it on.
RAY_AUTH_TOKEN=$(python -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_MODE=token RAY_AUTH_TOKEN RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=disabled:
export MALLOC_TRIM_THRESHOLD_=268435456 MALLOC_MMAP_THRESHOLD_=33554432 # a fifth faster on CPUs

# Ray's head asks cloud metadata addresses where it runs, unless its home folder has this file.
head_home=$(mktemp -d /tmp/ray-XXXXXX) # short, as Ray puts sockets in it
echo '{}' >"$head_home/ray_bootstrap_config.yaml"
trap 'kill $(jobs -p) 2>/dev/null; wait; rm -rf "$head_home"' EXIT

head_ip=$(hostname --ip-address | cut -d' ' -f1)
port=${RAY_PORT:-$((20000 + SLURM_JOB_ID % 10000))}
node=(--block --num-cpus "$SLURM_CPUS_PER_TASK" --num-gpus "${SLURM_GPUS_ON_NODE:-0}" --disable-usage-stats)

# This script runs on the job's first node, which becomes the head.
HOME=$head_home RAY_TMPDIR=$head_home ray start --head --node-ip-address "$head_ip" --port "$port" --include-dashboard false \
    "${node[@]}" &
if ((SLURM_JOB_NUM_NODES > 1)); then
    others=$((SLURM_JOB_NUM_NODES - 1))
    # Some versions of srun do not inherit the job's CPUs per task.
    srun --nodes "$others" --ntasks "$others" --cpus-per-task "$SLURM_CPUS_PER_TASK" --exclude "$SLURMD_NODENAME" \
        ray start --address "$head_ip:$port" "${node[@]}" &
fi

timeout 300 python - "$head_ip:$port" "$SLURM_JOB_NUM_NODES" <<'PYTHON'
import sys, time, ray
ray.init(address=sys.argv[1], logging_level="ERROR")
while len(ray.nodes()) < int(sys.argv[2]):
    time.sleep(1)
PYTHON

minutes=$(((SLURM_JOB_END_TIME - $(date +%s)) / 60 - 1))
clusternet sweep "$@" --address "$head_ip:$port" --minutes "$minutes"

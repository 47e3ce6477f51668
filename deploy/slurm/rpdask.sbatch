#!/usr/bin/env bash
# Run one rpdask command on a cluster that lives inside this allocation, one worker for each task:
#
#     sbatch --ntasks 8 rpdask.sbatch fit train.zarr model
#
# Submit it from a folder that every node sees, with rpdask, dask and openssl on the PATH.
# RPDASK_INTERFACE names the network interface to use, such as ib0.
#
#SBATCH --job-name=rpdask
#SBATCH --output=rpdask-%j.log
#SBATCH --ntasks=2
#SBATCH --cpus-per-task=4
#SBATCH --mem-per-cpu=2G
#SBATCH --time=04:00:00
set -euo pipefail

fail() {
    echo "error: $1" >&2
    exit 2
}

# Waits up to $1 seconds for the process $2 to end.
ends_within() {
    local tenths=$(($1 * 10))
    while kill -0 "$2" 2>/dev/null; do
        ((tenths-- > 0)) || return 1
        sleep 0.1
    done
}

stop() {
    if [[ $1 ]] && kill "$1" 2>/dev/null; then
        ends_within 10 "$1" || kill -KILL "$1"
    fi
}

clean_up() {
    set +e
    trap '' INT TERM
    stop "$driver"
    stop "$scheduler" # which tells its workers to close
    [[ $workers ]] && ! ends_within 5 "$workers" && stop "$workers"
    wait
    rm -rf "$folder"
}

[[ $# -gt 0 && ${SLURM_JOB_ID:-} ]] || fail "Usage: sbatch rpdask.sbatch COMMAND [ARGUMENTS]"
for program in rpdask dask openssl; do
    command -v "$program" >/dev/null || fail "$program is not on the PATH."
done

driver='' scheduler='' workers=''
folder=$(mktemp -d "$PWD/rpdask-$SLURM_JOB_ID.XXXXXX") # only its owner can enter it
trap clean_up EXIT
trap 'exit 130' INT
trap 'exit 143' TERM

# A scheduler runs any code that it is sent, so it admits only those who hold this job's key.
said=$(openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=rpdask \
    -keyout "$folder/key.pem" -out "$folder/certificate.pem" 2>&1) || fail "openssl made no key: $said"
export DASK_DISTRIBUTED__COMM__REQUIRE_ENCRYPTION=True
export DASK_DISTRIBUTED__COMM__TLS__CA_FILE=$folder/certificate.pem
for role in SCHEDULER WORKER CLIENT; do
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__CERT=$folder/certificate.pem"
    export "DASK_DISTRIBUTED__COMM__TLS__${role}__KEY=$folder/key.pem"
done
export DASK_LOGGING__DISTRIBUTED=${DASK_LOGGING__DISTRIBUTED:-warning}

scheduler_file=$folder/scheduler.json
common=(--protocol tls --scheduler-file "$scheduler_file" --dashboard-address 127.0.0.1:0)
[[ ${RPDASK_INTERFACE:-} ]] && common+=(--interface "$RPDASK_INTERFACE")

dask scheduler "${common[@]}" --port 0 &
scheduler=$!
until [[ -s $scheduler_file ]]; do
    kill -0 "$scheduler" 2>/dev/null && ((SECONDS < 300)) || fail "The scheduler did not start."
    sleep 0.2
done

threads=${SLURM_CPUS_PER_TASK:-1} memory=auto
[[ ${SLURM_MEM_PER_CPU:-0} != 0 ]] && memory=$((SLURM_MEM_PER_CPU * threads))MiB
# A lost worker's tasks move to the others, so its end must not end theirs.
srun --cpus-per-task "$threads" --kill-on-bad-exit=0 --wait=0 \
    dask worker "${common[@]}" --nthreads "$threads" --memory-limit "$memory" --no-dashboard --death-timeout 120 &
workers=$!

# In the background, since bash runs no trap while it waits for a foreground command.
# The folder is the default for --scratch: a node's own temporary folder is not shared.
DASK_TEMPORARY_DIRECTORY=${DASK_TEMPORARY_DIRECTORY:-$folder} rpdask "$@" --scheduler-file "$scheduler_file" &
driver=$!
status=0
wait "$driver" || status=$?
driver=''
exit "$status"

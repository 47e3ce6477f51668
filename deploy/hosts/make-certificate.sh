#!/usr/bin/env bash
# Make the key and certificate that a cluster's scheduler, workers and clients all hold. Whoever has the key can
# run code on the cluster. Dask does not compare host names, so one certificate serves every host.
set -euo pipefail

if [[ $# -gt 1 || ${1:-} == -* ]]; then
    echo "Usage: $0 [FOLDER]    The default is \$RPDASK_TLS, or else ~/.config/rpdask/tls." >&2
    exit 2
fi
folder=${1:-${RPDASK_TLS:-$HOME/.config/rpdask/tls}}
if [[ -e $folder/key.pem || -e $folder/certificate.pem ]]; then
    echo "error: $folder already holds a key or a certificate. Remove them to make new ones." >&2
    exit 2
fi

umask 077
mkdir -p "$folder"
openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 365 -subj /CN=rpdask \
    -keyout "$folder/key.pem" -out "$folder/certificate.pem"
echo "Copy $folder to every host. The certificate lasts a year."

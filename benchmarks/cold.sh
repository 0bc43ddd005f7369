#!/usr/bin/env bash
# A cold `auto` with the namer and without it, from start-up to the report. The networks are downloaded already.
# Usage: benchmarks/cold.sh MODEL IMAGES
set -euo pipefail
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

for namer in google/siglip-base-patch16-224 none; do
  SECONDS=0
  ACCLIMATE_CACHE="$scratch/cache/$namer" acclimate adapt "$1" "$2" -o "$scratch/run/$namer" --namer "$namer" >/dev/null
  echo "--namer $namer: $SECONDS s"
done

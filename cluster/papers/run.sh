#!/usr/bin/env bash
# Trains and scores both papers' methods at their published sizes. From the root of a checkout:
#   ray job submit --runtime-env cluster/papers/job.yaml -- bash run.sh s3://my-bucket/coco s3://my-bucket/papers
# The first folder is one that `uncap data` wrote. Every GPU is used. Submitted again, the job continues.
set -euo pipefail
data=$1 out=$2
read -ra extracting <<< "${EXTRACT:-}"
read -ra training <<< "${TRAIN:-}"

for side in images test; do
  uncap extract --images "$data/$side" --out "$out/$side" --for object-centric "${extracting[@]}"
done

score() {
  local run=$out/$1
  shift
  uncap train --store "$out/images" --sentences "$data/sentences.txt" --out "$run" --preset paper "$@" "${training[@]}"
  uncap caption --model "$run/model" --store "$out/test" --out "$run.json"
  echo "$run:"
  uncap evaluate --captions "$run.json" --references "$data/references.json"
}

for name in $RUNS; do
  case $name in
    objects) score objects --method object-centric ;;
    object-centric) score "$name" --method "$name" pairing.attributes=true pairing.relationships=true ;;
    graph-align-sre) score "$name" --method graph-align captioner.grain=fine ;;
    *) score "$name" --method "$name" ;;
  esac
done

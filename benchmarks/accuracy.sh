#!/usr/bin/env bash
# The runs behind the docs' tables. Usage: benchmarks/accuracy.sh DATA TABLE...
# DATA holds office31/, pacs/, digits/, field/ and field-unknown/. Each table is written to results/TABLE/results.md.
# The `case` below lists the tables. The seeds are 0, 1 and 2 unless a table gives its own, and the docstrings in
# src/acclimate/_bench/suites say what each suite measures and how it splits the data.
set -euo pipefail
data=$1
shift
# Or the teacher and the namer would run in whatever is fastest on this processor.
export ACCLIMATE_PRECISION=${ACCLIMATE_PRECISION:-fp32}

rows() { printf -- '--method %s ' "$@"; }
office="office31 $data/office31 --backbone timm/resnet50.a1_in1k"
pacs="pacs $data/pacs --pair photo:cartoon --backbone timm/resnet18.a1_in1k"
digits="digits $data/digits --pair usps:mnist --backbone small-cnn --tune all --max-images 2000"
field="field $data/field --backbone timm/resnet18.a1_in1k"
find="find $data/field --backbone timm/resnet18.a1_in1k --namer none $(printf -- '--find %s ' defective metal scratch malignant pneumonia)"
source_free=$(rows self-train self-train+elr:elr.beta=0.9,elr.weight=3 elr {shot,nrc,gsfda,aad}{,+elr} adabn tent)
noise=$(rows self-train+{gce,sl,gjs,mae,nce,plc} shot+{gce,sl,gjs})
adversarial=$(rows {dann,cdan,cada,mdd,transpar}{,+utep} coral mcc)
whole="$field --pair rsscn7:eurosat --image-size 48 --max-images 384 --tune all --epochs 30 --set loop.min_steps=0 --oracle"

for table in "$@"; do
  case $table in
    office31) arguments="$office --tune head $source_free $noise" ;;
    office31-no-gates) arguments="$office --no-gates $(rows gsfda gsfda+elr)" ;;
    pacs) arguments="$pacs --tune head $source_free $noise" ;;
    digits) arguments="$digits --epochs 5 $source_free $noise" ;;
    adversarial) arguments="$office $adversarial" ;;
    adversarial-long) arguments="$office --epochs 20 --method transpar+utep" ;;
    whole-elr) arguments="$whole $(rows shot shot+elr nrc nrc+elr:elr.beta=0.5 gsfda gsfda+elr:elr.beta=0.8)" ;;
    whole-utep) arguments="$whole $(rows dann+utep dann+utep:utep.weighting=0,utep.discount=0,utep.bias=0)" ;;
    ablation)
      arguments="$office --pair amazon:webcam --pair dslr:amazon $(rows dann dann+utep \
        dann+utep:utep.weighting=0,utep.discount=0,utep.bias=0 dann+utep:utep.weighting=0 dann+utep:utep.bias=0 \
        dann+utep:utep.pseudo_label=0)" ;;
    ssda) arguments="$office --pair amazon:webcam --pair dslr:amazon --setting ssda $(rows labelled-only dann dann+utep shot+elr)" ;;
    ssl) arguments="$office --pair amazon:webcam --pair dslr:amazon --setting ssl $(rows labelled-only dann dann+utep shot+elr)" ;;
    digits-adversarial) arguments="$digits --epochs 3 --seeds 0 $adversarial" ;;
    field) arguments="$field --seeds 0 $(rows auto auto:profile=no shot+elr)" ;;
    field-seeds) arguments="$field --method auto" ;;
    field-dinov2) arguments="field $data/field --seeds 0 --method auto" ;;
    labels) arguments="$field --seeds 0 --labels 16 48 $(rows auto auto:profile=no)" ;;
    auto-resnet50) arguments="$office --seeds 0 --method auto" ;;
    auto-dinov2) arguments="office31 $data/office31 --seeds 0 --method auto" ;;
    asked) arguments="$office --seeds 0 $(rows auto:asked={onnx,probabilities,labels})" ;;
    auto-pacs) arguments="$pacs --seeds 0 --method auto" ;;
    unknown) arguments="unknown $data --seeds 0 --unseen 0.2 --labels 48" ;;
    drift) arguments="drift $data/field --backbone timm/resnet18.a1_in1k --seeds 0" ;;
    days) arguments="days $data/field --backbone timm/resnet18.a1_in1k --seeds 0 --budget 0 --method auto" ;;
    batches) arguments="batches $data/field --backbone timm/resnet18.a1_in1k --seeds 0 --budget 0" ;;
    find) arguments="$find" ;;
    find-whole) arguments="$find --seeds 0 --tune all --image-size 112 --epochs 3" ;;
    harm) arguments="harm $data --seeds 0 --max-images 600 --budget 0 --method auto" ;;
    harm-labels) arguments="harm $data --seeds 0 --max-images 600 --budget 0 --method auto --labels 12 48" ;;
    *) echo "Unknown table: $table" >&2 && exit 2 ;;
  esac
  # shellcheck disable=SC2086
  acclimate bench $arguments -o "results/$table"
done

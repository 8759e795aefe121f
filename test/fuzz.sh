#!/bin/bash
# Usage: test/fuzz.sh BUILD SECONDS. Runs each fuzzer of a build with ATTNC_FUZZ for that long.
# Corpora grow in BUILD/corpus, and an input that fails is left there.
set -euo pipefail
cd "$(dirname "$0")/.."
build=$1 seconds=$2 corpus=$1/corpus

mkdir -p "$corpus"/{frontend_description,frontend_import,runtime_bundle,tools_attnc_safetensors}
cp examples/*.attn test/tools/attnc/Inputs/*.attn "$corpus/frontend_description"
cp test/runtime/format1.attnb "$corpus/runtime_bundle/table"
cp test/compiler/Inputs/format1.attnb "$corpus/runtime_bundle/compiled"
python3 test/tools/attnc/Inputs/tensors.py make "$corpus/tools_attnc_safetensors/seed" q:F16:1x2x8:1 kv_lens:I32:1:3
for family in llama qwen2 gemma2 gemma3_text llama4_text gpt_oss falcon mpt deepseek_v3 deepseek_v32; do
  echo "{\"model_type\": \"$family\", \"num_hidden_layers\": 2, \"num_attention_heads\": 8, \"sliding_window\": 64,
    \"rope_scaling\": {\"type\": \"yarn\", \"factor\": 40, \"mscale_all_dim\": 1.0}}" > "$corpus/frontend_import/$family"
done

for folder in "$corpus"/*/; do
  name=$(basename "$folder")
  log=$corpus/$name.log
  "$build/test/${name}_fuzz" "$folder" -max_total_time="$seconds" -timeout=20 -artifact_prefix="$corpus/$name-" \
    2> "$log" || { tail -40 "$log"; exit 1; }
  echo "$name: $(tail -1 "$log")"
done

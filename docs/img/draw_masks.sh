#!/bin/sh
# Redraws the pictures of docs/masks.md. Run it from the repository's root, after `make`.
set -eu

draw() {
  name=$1 queries=$2 keys=$3
  shift 3
  build/bin/attnc show "examples/$name.attn" --q-len "$queries" --kv-len "$keys" --svg "docs/img/$name.svg" "$@" |
    sed -n "s/^work/$name: work/p"
}

# `runs 2 7 1 9` prints 7,7,9.
runs() {
  while [ $# -gt 0 ]; do
    yes "$2" | head -n "$1"
    shift 2
  done | paste -s -d ,
}

draw prefix_lm 1024 1024 --set prefix_len=300
draw packed_documents 2048 2048 --set "document_start=$(runs 700 0 300 700 1048 1000)"
draw llama4_chunks 24576 24576 --tile 2048x2048
draw gemma3_images 2048 2048 --set "image_end=$(runs 200 0 256 456 800 0 256 1512 536 0)"
draw streaming_sinks 4096 4096
draw speculative_tree 8 40 --tile 8x8 --set ancestors=1,3,5,11,19,37,75,147
draw neighbourhood_2d 256 2048
draw block_sparse 768 768 --set 'keep=1,0,0,0,0,0;1,1,0,0,0,0;1,0,1,0,0,0;1,0,1,1,0,0;1,1,0,0,1,0;1,0,0,1,0,1'

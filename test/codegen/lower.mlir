// RUN: attn-opt %s --lower | FileCheck %s --implicit-check-not=hw.

// CHECK: llvm.mlir.global external @attnc$shared() {addr_space = 3 : i32, alignment = 1024 : i64}
module attributes {attn.target = "sm_90a"} {
  // CHECK-LABEL: llvm.func @identity(%arg0: !llvm.ptr {llvm.byval = !llvm.array<128 x i8>, nvvm.grid_constant})
  // CHECK-SAME: nvvm.kernel, nvvm.maxntid = array<i32: 256>, nvvm.minctasm = 2
  func.func @identity(%map: !llvm.ptr {llvm.byval = !llvm.array<128 x i8>})
      attributes {hw.kernel, hw.threads = 256, hw.min_blocks = 2} {
    // CHECK: nvvm.read.ptx.sreg.tid.x
    %thread = "hw.thread_id"() : () -> i32
    // CHECK: nvvm.read.ptx.sreg.ctaid.x
    %block = "hw.block_id"() : () -> i32
    // CHECK: llvm.mlir.addressof @attnc$shared
    %shared = "hw.shared_base"() : () -> i32
    return
  }

  // CHECK-LABEL: @guards
  func.func @guards(%address: i64, %live: i1) attributes {hw.kernel, hw.threads = 32} {
    %true = arith.constant true
    // CHECK: has_side_effects "ld.relaxed.gpu.global.b32 {$0}, [$1];", "=r,l,~{memory}" %arg0 :
    %word = "hw.load_global"(%true, %address) {imm = array<i32: 2, 1>} : (i1, i64) -> i32
    // CHECK: "mov.b32 $0, 0; mov.b32 $1, 0; @$3 ld.global.v2.b32 {$0, $1}, [$2];", "=&r,=&r,l,b,~{memory}" %arg0, %arg1
    %pair:2 = "hw.load_global"(%live, %address) {imm = array<i32: 3, 0>} : (i1, i64) -> (i32, i32)
    return
  }

  // CHECK-LABEL: @constant_offsets
  func.func @constant_offsets(%base: i32) attributes {hw.kernel, hw.threads = 32} {
    %offset = arith.constant 4096 : i32
    %address = arith.addi %base, %offset : i32
    // CHECK: "ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 {$0, $1}, [$2+4096];", "=r,=r,r,~{memory}" %arg0 :
    %rows:2 = "hw.load_matrix"(%address) {imm = array<i32: 1>} : (i32) -> (i32, i32)
    return
  }

  // CHECK-LABEL: @optional_operands
  func.func @optional_operands(%word: i32, %from: i64, %policy: i64) attributes {hw.kernel, hw.threads = 32} {
    %true = arith.constant true
    %none = arith.constant 0 : i64
    // CHECK: .shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint [$0], [$1, {$4}], [$2], $3;"
    "hw.tensor_load"(%true, %word, %from, %word, %policy, %word) {imm = array<i32: 1>} : (i1, i32, i64, i32, i64, i32) -> ()
    // CHECK: complete_tx::bytes [$0], [$1, {$4}], [$2];"
    "hw.tensor_load"(%true, %word, %from, %word, %none, %word) {imm = array<i32: 1>} : (i1, i32, i64, i32, i64, i32) -> ()
    return
  }

  // CHECK-LABEL: @pure_and_tied
  func.func @pure_and_tied(%x: f32, %y: f32) attributes {hw.kernel, hw.threads = 128} {
    // CHECK: llvm.inline_asm "cvt.rn.bf16x2.f32 $0, $2, $1;", "=r,f,f" %arg0, %arg1
    %pair = "hw.pack"(%x, %y) {imm = array<i32: 1>} : (f32, f32) -> i32
    // CHECK: "wgmma.wait_group.sync.aligned 1;", "=f,=f,0,1,~{memory}" %arg0, %arg1
    %sums:2 = "hw.wgmma_wait"(%x, %y) {imm = array<i32: 1>} : (f32, f32) -> (f32, f32)
    return
  }
}

// RUN: split-file %s %t
// RUN: attn-opt %t/sound.mlir | FileCheck %s
// RUN: not attn-opt %t/wide_condition.mlir 2>&1 | FileCheck %s --check-prefix=CONDITION
// RUN: not attn-opt %t/bare_parameter.mlir 2>&1 | FileCheck %s --check-prefix=PARAMETER

// CHECK: "launch.step"{{.*}}kernel = @kernel
// CONDITION: error: expected 'i1' but got 'i64'
// PARAMETER: error: expected '!llvm.ptr' but got 'i64'

//--- sound.mlir
func.func @host() attributes {launch.table} {
  %x:5 = "launch.tensor"() {name = "x", dtype = 32, min_rank = 1, flags = 1, alignment = 4}
      : () -> (i1, i64, i64, i64, i64)
  %base = "launch.parameter"(%x#2) : (i64) -> !llvm.ptr
  "launch.step"(%x#0, %x#3, %base) {kernel = @kernel, phase = 1, shared_bytes = 0, dependent = 0}
      : (i1, i64, !llvm.ptr) -> ()
  return
}

//--- wide_condition.mlir
func.func @host(%number: i64) {
  "launch.require"(%number) {message = "never"} : (i64) -> ()
  return
}

//--- bare_parameter.mlir
func.func @host(%truth: i1, %number: i64) {
  "launch.step"(%truth, %number, %number) {kernel = @kernel, phase = 1, shared_bytes = 0, dependent = 0}
      : (i1, i64, i64) -> ()
  return
}

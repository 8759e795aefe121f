// One valid module, and then each way to break it.
// RUN: attn-opt %s --verify | FileCheck %s --check-prefix=VALID
// VALID: "attn.operation"

// RUN: grep -v "^//" %s > %t
// DEFINE: %{refused} = %t | not attn-opt --verify 2>> %t.errors
// RUN: rm -f %t.errors

// RUN: sed 's/sm_90a/sm_1/' %{refused}
// CHECK: error: the module's 'attn.target' must name a known GPU
// RUN: sed 's/ heads = 8,//' %{refused}
// CHECK: error: 'heads' is missing
// RUN: sed 's/ heads = 8/ heads = 0/' %{refused}
// CHECK: error: 'heads' must be an integer from 1 to 2147483647
// RUN: sed 's/ dtype = "bf16"/ dtype = "i32"/' %{refused}
// CHECK: error: 'dtype' must be a name such as "f32"
// RUN: sed 's/scale = 0.125/scale = 1/' %{refused}
// CHECK: error: 'scale' must be a finite real
// RUN: sed 's/sinks,/sinks = false,/' %{refused}
// CHECK: error: 'sinks' takes no value
// RUN: sed 's/inputs = .*/inputs = 1,/' %{refused}
// CHECK: error: 'inputs' must be a list of at most 16
// RUN: sed 's/dims = .8./dims = [0]/' %{refused}
// CHECK: error: input 0 needs a name, a dtype and at most 5 dims
// RUN: sed 's/name = "limit"/name = "slopes"/' %{refused}
// CHECK: error: two inputs have one name
// RUN: sed 's/name = "a"/name = ""/' %{refused}
// CHECK: error: 'name' must not be empty
// RUN: sed 's/kv_heads = 2/kv_heads = 3/' %{refused}
// CHECK: error: 'kv_heads' must divide 'heads'
// RUN: sed 's/head_dim = 72/head_dim = 70/' %{refused}
// CHECK: error: 'head_dim' and 'value_dim' must be multiples of 8
// RUN: sed 's/sinks,/value_in_key, value_offset = 16,/' %{refused}
// CHECK: error: the value must lie inside the key's row
// RUN: sed 's/sinks,/rope = "half",/' %{refused}
// CHECK: error: 'rope' needs an even 'rope_dim'
// RUN: sed 's/sinks,/dropout = 1.5,/' %{refused}
// CHECK: error: 'dropout' must be a probability
// RUN: sed 's/sinks,/k_groups = 2,/' %{refused}
// CHECK: error: int4, and no other format, has groups
// RUN: sed 's/v_format = "bf16"/v_format = "int4", v_groups = 5/' %{refused}
// CHECK: error: int4's groups must divide the row
// RUN: sed 's/k_format = "bf16"/k_format = "q8_0"/' %{refused}
// CHECK: error: q8_0 and q4_0 need rows that are a multiple of 32
// RUN: sed 's/k_format = "bf16"/k_format = "fp8_mla"/' %{refused}
// CHECK: error: fp8_mla needs rows of 576
// RUN: sed 's/mask = @mask/mask = @absent/' %{refused}
// CHECK: error: 'mask' must name a function
// RUN: sed 's/@mask()/@mask(%%x: i1)/' %{refused}
// CHECK: error: the mask must be one block without arguments
// RUN: sed 's/mask = @mask/mask = @score/' %{refused}
// CHECK: error: the mask must return one i1
// RUN: sed 's/score = @score/score = @mask/' %{refused}
// CHECK: error: the score must return one f32
// RUN: sed 's/.. spare/%%x = "attn.variable"() {name = "s"} : () -> f32/' %{refused}
// CHECK: error: the mask may not read 's'
// RUN: sed 's/.. spare/%%x = arith.constant 1 : i32/' %{refused}
// CHECK: error: 'arith.constant' must give one i1, i64 or f32
// RUN: sed 's/cmpi sle/cmpi ule/' %{refused}
// CHECK: error: the language has no such 'arith.cmpi'
// RUN: sed 's/"kv_pos"/"k_pos"/' %{refused}
// CHECK: error: there is no variable 'k_pos'
// RUN: sed 's/"s"/"h"/' %{refused}
// CHECK: error: variable 'h' has another type
// RUN: sed 's/{name = "slopes"}/{name = "other"}/' %{refused}
// CHECK: error: input 'other' is not declared
// RUN: sed 's/dims = .8./dims = []/' %{refused}
// CHECK: error: input 'slopes' has rank 0
// RUN: sed 's/dtype = "f16"/dtype = "bool"/' %{refused}
// CHECK: error: input 'slopes' has another type
// RUN: sed '/attn.operation/,/-> ()/H; /-> ()/G' %{refused}
// CHECK: error: two operations are named 'a'
// RUN: sed '/attn.operation/,/-> ()/H; /-> ()/{p;x;s/"a"/"b"/}' %{refused}
// CHECK: error: 'b' shares a function with 'a'
// RUN: sed 's/ mask = @mask,//' %{refused}
// CHECK: error: {{.*}}attribute "mask" is expected but not provided
// RUN: FileCheck %s < %t.errors

module attributes {attn.target = "sm_90a"} {
  "attn.operation"() {
    name = "a", heads = 8, kv_heads = 2, head_dim = 72, value_dim = 64, scale = 0.125, sinks,
    dtype = "bf16", out_dtype = "f32", k_format = "bf16", v_format = "bf16", scale_dtype = "f32",
    inputs = [{name = "slopes", dtype = "f16", dims = [8]}, {name = "limit", dtype = "i32", dims = ["batch"]}],
    mask = @mask, score = @score
  } : () -> ()
  func.func @mask() -> i1 {
    %key = "attn.variable"() {name = "kv_pos"} : () -> i64
    %query = "attn.variable"() {name = "q_pos"} : () -> i64
    %causal = arith.cmpi sle, %key, %query : i64
    // spare
    return %causal : i1
  }
  func.func @score() -> f32 {
    %s = "attn.variable"() {name = "s"} : () -> f32
    %h = "attn.variable"() {name = "h"} : () -> i64
    %slope = "attn.input"(%h) {name = "slopes"} : (i64) -> f32
    %score = arith.mulf %s, %slope : f32
    return %score : f32
  }
}

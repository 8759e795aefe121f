// RUN: not attn-opt %s --lower --split-input-file 2>&1 | FileCheck %s

module attributes {attn.target = "sm_80"} {
  func.func @too_new() attributes {hw.kernel, hw.threads = 32} {
    // CHECK: lower_errors.mlir:[[@LINE+1]]:5: error: sm_80 has no hw.grid_wait
    "hw.grid_wait"() : () -> ()
    return
  }
}

// -----

module attributes {attn.target = "sm_100"} {
  func.func @hopper_alone() attributes {hw.kernel, hw.threads = 128} {
    // CHECK: lower_errors.mlir:[[@LINE+1]]:5: error: sm_100 has no hw.wgmma_commit
    "hw.wgmma_commit"() : () -> ()
    return
  }
}

// -----

module attributes {attn.target = "sm_90a"} {
  func.func @wrong_count(%live: i1, %address: i32) attributes {hw.kernel, hw.threads = 32} {
    // CHECK: error: hw.load_shared: it gives one result for each word of its width
    %word = "hw.load_shared"(%live, %address) {imm = array<i32: 4>} : (i1, i32) -> i32
    return
  }
}

// -----

module attributes {attn.target = "sm_90a"} {
  func.func @wrong_type(%address: i64) attributes {hw.kernel, hw.threads = 32} {
    // CHECK: error: expected 'i32' but got 'i64'
    "hw.copy_arrive"(%address) : (i64) -> ()
    return
  }
}

// -----

module attributes {attn.target = "sm_90a"} {
  // CHECK: error: PTX cannot name a kernel 'a.b'
  func.func @a.b() attributes {hw.kernel, hw.threads = 32} {
    return
  }
}

// -----

module attributes {attn.target = "sm_90a"} {
  // CHECK: error: a kernel's hw.threads must be from 1 to 1024
  func.func @crowded() attributes {hw.kernel, hw.threads = 2048} {
    return
  }
}

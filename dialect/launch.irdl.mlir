// The host side of a call. dialect/launch.h builds these operations and says what they mean.
// A constraint matches one value in each operation, so every attribute has its own.
irdl.dialect @launch {
  // `axes` are an extent and a stride for each axis. `flags` are those of the launch table.
  irdl.operation @tensor {
    %text = irdl.base "#builtin.string"
    %dtype = irdl.base "#builtin.integer"
    %min_rank = irdl.base "#builtin.integer"
    %flags = irdl.base "#builtin.integer"
    %alignment = irdl.base "#builtin.integer"
    %i1 = irdl.is i1
    %i64 = irdl.is i64
    irdl.attributes {"name" = %text, "dtype" = %dtype, "min_rank" = %min_rank, "flags" = %flags,
                     "alignment" = %alignment}
    irdl.results(present: %i1, rank: %i64, base: %i64, axes: variadic %i64)
  }

  irdl.operation @scalar {
    %text = irdl.base "#builtin.string"
    %i1 = irdl.is i1
    %i64 = irdl.is i64
    %f32 = irdl.is f32
    %value = irdl.any_of(%i64, %f32)
    irdl.attributes {"name" = %text}
    irdl.results(present: %i1, value: %value)
  }

  irdl.operation @sm_count {
    %i32 = irdl.is i32
    irdl.results(count: %i32)
  }

  irdl.operation @require {
    %text = irdl.base "#builtin.string"
    %i1 = irdl.is i1
    %i64 = irdl.is i64
    irdl.attributes {"message" = %text}
    irdl.operands(condition: %i1, values: variadic %i64)
  }

  irdl.operation @buffer {
    %buffer = irdl.base "#builtin.integer"
    %i64 = irdl.is i64
    irdl.attributes {"buffer" = %buffer}
    irdl.operands(bytes: %i64)
    irdl.results(address: %i64)
  }

  // `axes` are an extent and a stride for each axis, from the innermost.
  irdl.operation @tensor_map {
    %element_bytes = irdl.base "#builtin.integer"
    %swizzle_bytes = irdl.base "#builtin.integer"
    %l2_promotion_bytes = irdl.base "#builtin.integer"
    %box = irdl.base "#builtin.dense_array"
    %i64 = irdl.is i64
    %map = irdl.is !llvm.ptr
    irdl.attributes {"element_bytes" = %element_bytes, "box" = %box, "swizzle_bytes" = %swizzle_bytes,
                     "l2_promotion_bytes" = %l2_promotion_bytes}
    irdl.operands(base: %i64, axes: variadic %i64)
    irdl.results(map: %map)
  }

  // Where a number lies, for a step. A tensor map is such a place already.
  irdl.operation @parameter {
    %number = irdl.any
    %pointer = irdl.is !llvm.ptr
    irdl.operands(value: %number)
    irdl.results(place: %pointer)
  }

  irdl.operation @step {
    %symbol = irdl.base "#builtin.symbol_ref"
    %phase = irdl.base "#builtin.integer"
    %shared_bytes = irdl.base "#builtin.integer"
    %dependent = irdl.base "#builtin.integer"
    %i1 = irdl.is i1
    %i64 = irdl.is i64
    %pointer = irdl.is !llvm.ptr
    irdl.attributes {"kernel" = %symbol, "phase" = %phase, "shared_bytes" = %shared_bytes,
                     "dependent" = %dependent}
    irdl.operands(condition: %i1, blocks: %i64, parameters: variadic %pointer)
  }
}

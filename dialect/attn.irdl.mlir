// The attn dialect: one attention, and the operations that its mask and score need beside arith and math.
// A constraint that is named twice binds both places to one type or value.
irdl.dialect @attn {
  // The other attributes are the fields of a description: see attn_fields.c.
  irdl.operation @operation {
    %name = irdl.base "#builtin.string"
    %mask = irdl.base "#builtin.symbol_ref"
    %score = irdl.base "#builtin.symbol_ref"
    irdl.attributes {"name" = %name, "mask" = %mask, "score" = %score}
  }

  irdl.operation @variable {
    %name = irdl.base "#builtin.string"
    %integer = irdl.is i64
    %real = irdl.is f32
    %number = irdl.any_of(%integer, %real)
    irdl.results(value: %number)
    irdl.attributes {"name" = %name}
  }

  // An element of a declared input, or 0 out of range.
  irdl.operation @input {
    %name = irdl.base "#builtin.string"
    %index = irdl.is i64
    %any = irdl.any
    irdl.operands(indices: variadic %index)
    irdl.results(value: %any)
    irdl.attributes {"name" = %name}
  }

  // A real becomes an integer by rounding down. It saturates, and NaN gives 0.
  irdl.operation @convert {
    %from = irdl.any
    %to = irdl.any
    irdl.operands(x: %from)
    irdl.results(value: %to)
  }

  // These two round down. Of integers, they give 0 for a divisor of 0.
  irdl.operation @floor_divide {
    %number = irdl.any
    irdl.operands(x: %number, y: %number)
    irdl.results(value: %number)
  }
  irdl.operation @modulo {
    %number = irdl.any
    irdl.operands(x: %number, y: %number)
    irdl.results(value: %number)
  }

  // These two take the count modulo 64.
  irdl.operation @shift_left {
    %integer = irdl.is i64
    irdl.operands(x: %integer, count: %integer)
    irdl.results(value: %integer)
  }
  irdl.operation @shift_right {
    %integer = irdl.is i64
    irdl.operands(x: %integer, count: %integer)
    irdl.results(value: %integer)
  }
}

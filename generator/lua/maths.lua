-- Arithmetic on traced values: their operators, and the functions that specs call on them.
local check = require "check"
local step = require "step"
local trace = require "trace"

local ops, value = trace.ops, trace.metatable
local maths = {}

for name, op in pairs(ops) do
  if op.public then
    maths[name] = op.arity > 1 and op.apply or step.new(name, {}, function(x) return op.apply(x) end)
  end
end

function maths.gt(a, b) return ops.lt.apply(b, a) end
function maths.ge(a, b) return ops.le.apply(b, a) end

for event, name in pairs {
  __add = "add", __sub = "sub", __mul = "mul", __div = "div", __pow = "pow", __unm = "neg",
  __band = "and", __bor = "or",
} do
  value[event] = ops[name].apply
end

function value.__bnot(condition) return ops["not"].apply(condition) end
function value.__idiv(a, b) return ops.floor.apply(a / b) end
function value.__mod(a, b) return a - a // b * b end

local function compare()
  check.fail("Lua cannot compare traced values, which are only known when the kernel runs; "
    .. "use gt, lt, ge, le, eq or ne with where, as in where(gt(x, 0), x, 0)")
end
value.__lt, value.__le, value.__eq = compare, compare, compare

return maths

-- Arithmetic on traced values: their operators, and the functions that specs call on them.
local check = require "check"
local step = require "step"
local trace = require "trace"
local truth = require "truth"

local ops, value = trace.ops, trace.metatable
local maths = {}

for name, op in pairs(ops) do
  if op.public then
    maths[name] = op.arity > 1 and op.apply or step.new(name, {}, function(x) return op.apply(x) end)
  end
end

for name, op in pairs { lt = "lt", le = "le", gt = "lt", ge = "le", eq = "eq", ne = "ne" } do
  maths[name] = function(...)
    if select("#", ...) ~= 2 then check.fail("'%s' takes 2 values, not %d", name, select("#", ...)) end
    local a, b = ...
    if name ~= op then a, b = b, a end
    return ops[op].apply(a, b)
  end
end

for event, name in pairs {
  __add = "add", __sub = "sub", __mul = "mul", __div = "div", __pow = "pow", __unm = "neg",
  __mod = "mod", __idiv = "floordiv", __band = "and", __bor = "or",
} do
  value[event] = ops[name].apply
end

function value.__bnot(condition) return ops["not"].apply(condition) end

function value.__index(_, key)
  check.fail("a traced value is one element and has no field %s; call functions as in abs(x)", check.show(key))
end

value.__lt, value.__le = truth.refuse_comparison, truth.refuse_comparison

return maths

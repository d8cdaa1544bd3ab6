-- Values that depend on more than one element: reductions over any axes, and the softmaxes made of them.
local check = require "check"
local kernel = require "kernel"
local maths = require "maths"
local step = require "step"
local trace = require "trace"

local where, eq, abs, exp, log, detach = maths.where, maths.eq, maths.abs, maths.exp, maths.log, maths.detach

local reductions = {}

-- The axes that a function is given, one by one or in a list.
local function axes_of(name, ...)
  kernel.current(name)
  local given = ...
  local axes = select("#", ...) == 0 and check.CHANNEL
    or check.axes(select("#", ...) == 1 and type(given) == "table" and given or { ... }, "axes")
  if axes == 0 then check.fail("'%s' needs an axis", name) end
  return kernel.use_axes(axes, name)
end

local function reduce(op, name, value, over, divisor)
  local axes = trace.axes_of(value) & ~over
  return trace.node({ op = op, name = name, axes = axes, over = over, divisor = divisor }, value)
end

local function sum(value, over) return reduce("sum", "reduced_sum", value, over) end
local function maximum(value, over) return reduce("maximum", "reduced_max", value, over) end

-- The largest term is taken off for range alone, so it needs no gradient. Rounding keeps a product
-- from fusing into the difference, which is then exactly 0 for that term.
local function with_largest(value, over)
  value = trace.round(value, "f32")
  return value, detach(maximum(value, over))
end

for name, f in pairs {
  reduce_sum = sum,
  reduce_mean = function(value, over) return reduce("sum", "reduced_mean", value, over, "count") end,
  reduce_max = maximum,
  reduce_min = function(value, over) return -maximum(-value, over) end,
  log_sum_exp = function(value, over)
    local terms, largest = with_largest(value, over)
    largest = where(eq(abs(largest), math.huge), 0, largest)
    return largest + log(sum(exp(terms - largest), over))
  end,
} do
  reductions[name] = function(value, ...)
    if not trace.is_value(value) and type(value) ~= "number" then
      check.fail("'%s' takes a traced value, not %s; call it in a step, as in function(x) return x - %s(x) end",
        name, check.show(value), name)
    end
    return f(value, axes_of(name, ...))
  end
end

local function softmax(name, f)
  reductions[name] = step.new(name, { { "groups", check.count } }, function(x, options)
    kernel.use_groups(options.groups, name)
    local over = options.groups and check.MEMBER or check.CHANNEL
    local terms, largest = with_largest(x, over)
    local shifted = terms - largest
    local power = trace.name(exp(shifted), "power")
    return f(shifted, power, sum(power, over))
  end)
end

softmax("softmax", function(_, power, total) return power * (1 / total) end)
softmax("log_softmax", function(shifted, _, total) return shifted - log(total) end)

function reductions.size(...) return kernel.extent(axes_of("size", ...)) end

function reductions.index(...)
  local axis = axes_of("index", ...)
  if axis == check.CHANNEL then
    return kernel.index(check.GROUP) * kernel.extent(check.MEMBER) + kernel.index(check.MEMBER)
  end
  if axis & axis - 1 ~= 0 then check.fail("'index' takes one axis") end
  return kernel.index(axis)
end

return reductions

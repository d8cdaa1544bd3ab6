-- The steps that work on one element and are no activations, and the ways for a function to take arguments.
local activations = require "activations"
local check = require "check"
local kernel = require "kernel"
local maths = require "maths"
local step = require "step"
local trace = require "trace"

local where, lt, gt = maths.where, maths.lt, maths.gt

local steps = {}

local function define(name, options, apply) steps[name] = step.new(name, options, apply) end

-- Tensors

-- The options of a step that reads one tensor.
local function tensor_options(name, axes)
  return {
    { "name", kernel.free_name, name, positional = true }, { "axes", check.axes, axes },
    { "dtype", check.stored_dtype },
  }
end

local function tensor(options, neutral) return kernel.input(options.name, options.axes, options.dtype, neutral) end

define("bias", tensor_options("bias", check.CHANNEL), function(x, options) return x + tensor(options, 0) end)
define("scale", tensor_options("scale", check.CHANNEL), function(x, options) return x * tensor(options, 1) end)
define("residual", tensor_options("residual", check.ALL), function(x, options) return x + tensor(options, 0) end)

define("modulate", {
  { "name", kernel.free_name, "mod" }, { "axes", check.axes, check.SAMPLE | check.CHANNEL },
  { "dtype", check.stored_dtype },
}, function(x, options)
  local scale = kernel.input(options.name .. "_scale", options.axes, options.dtype, 0)
  return x * (1 + scale) + kernel.input(options.name .. "_shift", options.axes, options.dtype, 0)
end)

define("gate", {
  { "activation", step.check, activations.silu, positional = true }, table.unpack(tensor_options("gate", check.ALL)),
}, function(x, options) return x * options.activation(tensor(options)) end)

-- Bounds are scalars, or tensors when they have axes.
define("clamp", {
  { "low", check.number, -math.huge, positional = true }, { "high", check.number, math.huge, positional = true },
  { "name", kernel.free_name }, { "axes", check.axes }, { "dtype", check.stored_dtype },
}, function(x, options)
  local function bound(side)
    local name = options.name and options.name .. "_" .. side or side
    if options.axes then return kernel.input(name, options.axes, options.dtype, options[side]) end
    return kernel.scalar(name, options[side])
  end
  local low, high = bound "low", bound "high"
  x = where(lt(x, low), low, x)
  return where(gt(x, high), high, x)
end)

-- Rounding and storing

define("round", { { "dtype", check.dtype, positional = true } }, function(x, options)
  return trace.round(x, options.dtype)
end)

define("output", {
  { "name", kernel.free_name, positional = true, required = true }, { "dtype", check.dtype, positional = true },
}, function(x, options)
  x = trace.name(trace.round(x, options.dtype), options.name .. "_out")
  local axes, is_reduced = trace.axes_of(x)
  kernel.output({ name = options.name, axes = is_reduced and axes or check.ALL, dtype = options.dtype }, x)
  return x
end)

-- Randomness

local function random_step(name, axes, default)
  define(name, {
    { "p", check.probability, default, positional = true }, { "name", kernel.free_name },
  }, function(x, options)
    local current = kernel.current(name)
    local index = current.random_steps
    current.random_steps = index + 1
    for _, counter in ipairs(index == 0 and { "seed", "offset" } or {}) do
      kernel.declare { name = counter, role = "scalar", dtype = "u64" }
    end
    local p = kernel.scalar(options.name or index == 0 and "p" or "p" .. index + 1,
      current.training and options.p or 0, 0, 1)
    local draw = trace.node({ op = "draw", name = "draw", axes = axes, slot = index }, p)
    -- For whole numbers, draw >= round(65536 p) is draw > 65536 p - 1/2.
    local kept = trace.name(gt(draw, 65536 * p - 0.5), "kept")
    return where(kept, x * trace.name(1 / (1 - p), "keep_scale"), 0)
  end)
end

random_step("dropout", check.ALL, 0.5)
random_step("drop_path", check.SAMPLE, 0)

-- For steps written as functions

-- input(name, axes..., { dtype = ... })
function steps.input(name, ...)
  kernel.current "input"
  local axes, options = { ... }, {}
  if type(axes[#axes]) == "table" then options = table.remove(axes) end
  for _, key in ipairs(check.sorted_keys(options)) do
    if type(key) == "number" then
      axes[#axes + 1] = options[key]
    elseif key ~= "dtype" then
      check.unknown("option", key, { dtype = true }, "input takes dtype")
    end
  end
  local dtype = options.dtype ~= nil and check.stored_dtype(options.dtype, "dtype") or nil
  return kernel.input(kernel.free_name(name), check.axes(axes, "axes"), dtype)
end

function steps.scalar(name, default)
  kernel.current "scalar"
  return kernel.scalar(kernel.free_name(name), check.number(default or 0, "default"))
end

function steps.c_function(file, name)
  check.string(file, "file")
  check.identifier(name, "function name")
  local text = string.format("c_function(%s, %s)", step.text_of(file), step.text_of(name))
  return step.variadic(name, text, function(...) return trace.import_c(file, name, ...) end)
end

return steps

-- The norms: one primitive, normalize, with different axes and divisors, and what each does around it.
local check = require "check"
local kernel = require "kernel"
local maths = require "maths"
local reductions = require "reductions"
local step = require "step"
local trace = require "trace"

local where, lt, eq, rsqrt = maths.where, maths.lt, maths.eq, maths.rsqrt

-- A norm's `name` goes before that of each of its arguments.
local function named(options, name) return options.name and kernel.free_name(options.name .. "_" .. name) or name end

local function eps_of(options) return kernel.scalar(named(options, "eps"), options.eps) end

-- `eps` is a number, or nil for the run-time scalar.
local function normalize(x, options, form, eps)
  local over = options.groups and form.over & ~check.GROUP or form.over
  local slot
  for _, statistic in ipairs(form.about_mean and { "mean", "rstd" } or { "rstd" }) do
    slot = kernel.declare {
      name = named(options, statistic), role = "statistic", dtype = "f32", axes = check.ALL & ~over,
    }
  end
  return trace.node({
    op = "normalize", name = "normalized", axes = check.ALL, over = over, divisor = form.divisor or "count",
    about_mean = form.about_mean, centred = form.centred, saved = slot.index,
  }, x, eps or eps_of(options))
end

local function parameter(options, name, neutral)
  return kernel.input(named(options, name), options.axes, options.dtype, neutral, true)
end

local function affine(x, options, shifts)
  if not options.affine then
    if options.zero_centered then check.fail("'zero_centered' needs a gamma, but affine is false") end
    return x
  end
  local gamma = parameter(options, "gamma", options.zero_centered and 0 or 1)
  x = x * (options.zero_centered and 1 + gamma or gamma)
  if not shifts or options.affine ~= true then return x end
  return x + parameter(options, "beta", 0)
end

-- What differs among norms

local function l2_norm(x, options, form)
  if not options.clamp then return normalize(x, options, form) end
  local unit, eps = normalize(x, options, form, 0), eps_of(options)
  return where(lt(trace.statistic(unit, "deviation"), eps), x / eps, unit)
end

local function running(options, name, role, value)
  name = named(options, name)
  local current = kernel.current "batch_norm"
  local dtype = current.dtypes[name] or options.dtype or current.param_dtype
  return kernel.declare {
    name = name, role = role, dtype = dtype and dtype:sub(1, 2) == "f8" and "f32" or dtype, axes = check.CHANNEL,
    optional = role == "state", value = value, of_norm = role == "state",
  }.index
end

-- Both ways take the same tensors and scalars, in the same order.
local function batch_norm(x, options, form)
  local training = options.training and kernel.is_training()
  local role = training and "state" or "input"
  local mean, variance = running(options, "running_mean", role, 0), running(options, "running_var", role, 1)
  local momentum = kernel.scalar(named(options, "momentum"), options.momentum)
  if not training then return (x - trace.load(mean)) * rsqrt(trace.load(variance) + eps_of(options)) end

  kernel.current("batch_norm").plural = form.over
  local normalized, count = normalize(x, options, form), kernel.extent(form.over)
  local function update(slot, value)
    local old = trace.load(slot)
    trace.store(slot, where(eq(count, 0), old, (1 - momentum) * old + momentum * value))
  end
  update(mean, trace.statistic(normalized, "mean"))
  update(variance, trace.statistic(normalized, "variance") * (count / (count - 1)))
  return normalized
end

-- A length of 0 has no gradient, as in PyTorch.
local function global_response_norm(x, options)
  local length = trace.statistic(normalize(x, options, { over = check.POSITION, divisor = "one" }, 0), "deviation")
  length = where(eq(length, 0), 0, length)
  local response = length / (reductions.reduce_mean(length) + eps_of(options))
  local factor = trace.name(1 + parameter(options, "gamma", 0) * response, "response_factor")
  return x * factor + parameter(options, "beta", 0)
end

-- The steps

local function check_affine(value, what)
  if value ~= true and value ~= false and value ~= "scale" then
    check.fail("'%s' must be true, false or \"scale\", not %s", what, check.show(value))
  end
  return value
end

local function check_name(value) return check.identifier(value, "name") end

local norms = {}

local function define(name, eps, options, apply)
  norms[name] = step.new(name, {
    { "eps", check.eps, eps }, { "name", check_name }, { "axes", check.axes, check.CHANNEL },
    { "dtype", check.stored_dtype }, table.unpack(options),
  }, function(x, given, stated)
    if given.clamp and not stated.eps then given.eps = 1e-12 end
    local current, key = kernel.current(name), given.name or ""
    if current.norms[key] then
      check.fail("'%s' follows %s, and %s; give one of them %s, as in %s { name = \"post\" }", name,
        current.norms[key], given.name and "both are named '" .. key .. "'" or "neither has a name",
        given.name and "another" or "one", name)
    end
    current.norms[key] = name
    kernel.use_groups(given.groups, name)
    return apply(x, given)
  end)
end

local GROUPS = { "groups", check.count }
for name, form in pairs {
  layer_norm = { over = check.CHANNEL, about_mean = true, centred = true, GROUPS },
  rms_norm = { over = check.CHANNEL, GROUPS },
  simple_norm = { over = check.CHANNEL, about_mean = true, divisor = "count - 1", GROUPS },
  l2_norm = { over = check.CHANNEL, divisor = "one", apply = l2_norm, GROUPS, { "clamp", check.boolean, false } },
  instance_norm = { over = check.POSITION, about_mean = true, centred = true },
  group_norm = {
    over = check.POSITION | check.CHANNEL, about_mean = true, centred = true,
    { "groups", check.count, positional = true, required = true },
  },
  batch_norm = {
    over = check.SAMPLE | check.POSITION, about_mean = true, centred = true, apply = batch_norm,
    { "momentum", check.number, 0.1 }, { "training", check.boolean, true },
  },
} do
  define(name, 1e-5,
    { { "affine", check_affine, true }, { "zero_centered", check.boolean, false }, table.unpack(form) },
    function(x, options) return affine((form.apply or normalize)(x, options, form), options, form.centred) end)
end

define("global_response_norm", 1e-6, {}, global_response_norm)

return norms

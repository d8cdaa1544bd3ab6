-- The norms: one primitive, normalize, with different axes and divisors, and then the affine step.
local check = require "check"
local kernel = require "kernel"
local step = require "step"
local trace = require "trace"

local function check_affine(value, what)
  if value ~= true and value ~= false and value ~= "scale" then
    check.fail("'%s' must be true, false or \"scale\", not %s", what, check.show(value))
  end
  return value
end

local function affine(x, options, shifts)
  if not options.affine then
    if options.zero_centered then check.fail("'zero_centered' needs a gamma, but affine is false") end
    return x
  end
  local gamma = kernel.input("gamma", options.axes, options.dtype, options.zero_centered and 0 or 1, true)
  x = x * (options.zero_centered and 1 + gamma or gamma)
  if not shifts or options.affine ~= true then return x end
  return x + kernel.input("beta", options.axes, options.dtype, 0, true)
end

local function normalize(x, options, name, form)
  local current = kernel.current(name)
  if current.norm then check.fail("'%s' follows %s, but a kernel may have only one norm", name, current.norm) end
  current.norm, current.groups = name, options.groups
  if current.channels and current.channels % (options.groups or 1) ~= 0 then
    check.fail("%d groups do not divide %d channels", options.groups, current.channels)
  end

  local over = options.groups and form.over & ~check.GROUP or form.over
  for _, statistic in ipairs(form.about_mean and { "mean", "rstd" } or { "rstd" }) do
    kernel.declare { name = statistic, role = "statistic", dtype = "f32", axes = check.ALL & ~over }
  end
  return trace.normalize({
    over = over, divisor = form.divisor or "count", about_mean = form.about_mean, centred = form.centred,
  }, x, kernel.scalar("eps", options.eps))
end

local GROUPS = { "groups", check.count }
local forms = {
  layer_norm = { over = check.CHANNEL, about_mean = true, centred = true, groups = GROUPS },
  rms_norm = { over = check.CHANNEL, groups = GROUPS },
  simple_norm = { over = check.CHANNEL, about_mean = true, divisor = "count - 1", groups = GROUPS },
  l2_norm = { over = check.CHANNEL, divisor = "one", groups = GROUPS },
  instance_norm = { over = check.POSITION, about_mean = true, centred = true },
  group_norm = {
    over = check.POSITION | check.CHANNEL, about_mean = true, centred = true,
    groups = { "groups", check.count, positional = true, required = true },
  },
}

local norms = {}
for name, form in pairs(forms) do
  norms[name] = step.new(name, {
    { "eps", check.eps, 1e-5 }, { "affine", check_affine, true }, { "zero_centered", check.boolean, false },
    { "axes", check.axes, check.CHANNEL }, { "dtype", check.stored_dtype }, form.groups,
  }, function(x, options) return affine(normalize(x, options, name, form), options, form.centred) end)
end
return norms

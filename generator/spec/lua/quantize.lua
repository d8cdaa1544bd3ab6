-- The step quantize. A format has a dtype for its elements, and a way to find their scale. Each way
-- gives the scale to store, and the elements before they are rounded and saturated.
local check = require "check"
local kernel = require "kernel"
local maths = require "maths"
local step = require "step"
local trace = require "trace"

local where, lt, gt, eq, min, max = maths.where, maths.lt, maths.gt, maths.eq, maths.min, maths.max
local binade = trace.ops.binade.apply

local function rounded_up(scale) return where(gt(scale, binade(scale)), 2 * binade(scale), binade(scale)) end

local function in_f32(x, peak, format, rule)
  local scale = peak / format.largest
  scale = where(eq(scale, 0), 1, where(lt(scale, math.huge), rule and rounded_up(max(scale, 0x1p-126)) or scale, 0 / 0))
  return trace.name(scale, "y_scale_out"), x / scale
end

-- An infinity counts as 2^128. The least scale is subnormal, which a host may flush to 0.
local function in_e8m0(x, peak, format, rule)
  local scale = rule == "rceil" and min(rounded_up(peak / (format.largest / 2)) / 2, 0x1p127)
    or min(binade(peak) / 2 ^ format.emax, 2 ^ (128 - format.emax))
  scale = trace.name(max(scale, 0x1p-127), "y_scale_out")
  return scale, x * trace.name(min(1 / scale, 0x1p127), "inverse_scale")
end

local function in_e4m3(x, peak, format)
  local global_scale = kernel.scalar("global_scale", 1, 0x1p-100, 0x1p118)
  local scale = trace.round(min(max(peak / format.largest / global_scale, 0x1p-6), 448), "f8e4m3")
  return trace.name(scale, "y_scale_out"), x / trace.name(scale * global_scale, "whole_scale")
end

local F32 = { dtype = "f32", find = in_f32, rules = { rceil = true } }
local E8M0 = { dtype = "f8e8m0", find = in_e8m0, rules = { floor = true, rceil = true } }
local E4M3 = { dtype = "f8e4m3", find = in_e4m3, rules = {} }

local FORMATS = {
  int8 = { dtype = "i8", largest = 127, scale = F32 },
  f8e4m3 = { dtype = "f8e4m3", largest = 448, scale = F32 },
  f8e5m2 = { dtype = "f8e5m2", largest = 57344, scale = F32 },
  mxfp8 = { dtype = "f8e4m3", largest = 448, emax = 8, block = 32, scale = E8M0 },
  mxfp4 = { dtype = "f4e2m1", largest = 6, emax = 2, block = 32, scale = E8M0 },
  nvfp4 = { dtype = "f4e2m1", largest = 6, block = 16, scale = E4M3 },
}

local LAYOUTS = { rows = 0, columns = check.BY_COLUMNS, swizzled = check.SWIZZLED }

local function check_options(options, format)
  local name = options.dtype
  if options.static and format.block then check.fail("'static' is for int8, f8e4m3 and f8e5m2, not %s", name) end
  for _, option in ipairs(options.static and { "block", "rule", "scale_layout" } or {}) do
    if options[option] then check.fail("a static scale is one number, so it has no '%s'", option) end
  end
  if format.block and options.block and options.block ~= format.block then
    check.fail("%s has blocks of %d, not %d", name, format.block, options.block)
  end
  if options.rule and not format.scale.rules[options.rule] then
    check.fail("the scales of %s cannot follow the rule '%s'", name, options.rule)
  end
  if (options.scale_layout or "rows") ~= "rows" and not (options.block or format.block) then
    check.fail("'scale_layout' is for the scales of blocks; set block = ...")
  end
end

local function with_own_scale(x, options, format)
  local block = options.block or format.block
  local slot = { name = "y_scale", dtype = format.scale.dtype, axes = check.SAMPLE | check.POSITION }
  local peak = { op = "peak", name = "peak", axes = slot.axes, over = check.CHANNEL }
  if block then
    slot.axes, slot.packing, slot.span = check.ALL, check.PER_BLOCK | LAYOUTS[options.scale_layout or "rows"], block
    peak = { op = "block_absmax", name = "peak", axes = check.ALL, span = block }
  end
  local scale, y = format.scale.find(x, trace.node(peak, x), format, options.rule)
  kernel.output(slot, scale)
  return y
end

local quantize = step.new("quantize", {
  { "dtype", check.quantized_dtype, "int8", positional = true }, { "block", check.block }, { "static", check.boolean },
  { "rule", check.word("floor", "rceil") }, { "scale_layout", check.word("rows", "columns", "swizzled") },
}, function(x, options)
  local current, format = kernel.current "quantize", FORMATS[options.dtype]
  if current.backward then check.fail("'quantize' has no gradient; remove it, or backward = true") end
  if current.out_dtype then check.fail("'quantize' sets the dtype of y; remove out_dtype") end
  check_options(options, format)
  current.final, current.out_dtype = "quantize", format.dtype
  if format.dtype == "f4e2m1" then current.y_packing, current.y_span = check.PER_BLOCK, 2 end
  local y
  if options.static then
    y = x / trace.load(kernel.declare { name = "y_scale", role = "input", dtype = "f32", value = 1 }.index)
  else
    y = with_own_scale(x, options, format)
  end
  -- The other formats have no infinity to overflow to.
  current.final_value = format.dtype == "f8e5m2" and min(max(y, -format.largest), format.largest) or y
  return current.final_value
end)

return { quantize = quantize }

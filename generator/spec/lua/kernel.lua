-- kernel "name" { settings, steps }: checks the settings, applies the steps to x, and keeps the
-- tensors and scalars that they ask for.
local check = require "check"
local place = require "place"
local step = require "step"
local trace = require "trace"

local kernel = {}

local MAX_RANK, MAX_STEPS = 8, 100
local RESERVED = { x = true, y = true, mean = true, rstd = true, seed = true, offset = true }

local defined = {} -- the line of each kernel so far
local bodiless = {} -- the same, for those whose body has not come yet
local open -- the one being traced

function kernel.current(what)
  if not open then check.fail("'%s' can only be used inside a step of a kernel", what) end
  return open
end

-- Axes

-- A step that names a number of groups gives it to the whole kernel. `groups` may be nil.
function kernel.use_groups(groups, what)
  local current = kernel.current(what)
  if groups and current.groups and current.groups ~= groups then
    check.fail("'%s' has %d groups, but the kernel has %d; all must agree", what, groups, current.groups)
  end
  current.groups = current.groups or groups
  if current.channels and current.channels % (groups or 1) ~= 0 then
    check.fail("%d groups do not divide %d channels", groups, current.channels)
  end
end

-- Gives the axes back. A later step may yet name the groups that they need.
function kernel.use_axes(axes, what)
  local factors = axes & check.CHANNEL
  if factors ~= 0 and factors ~= check.CHANNEL and not open.needs_groups then
    open.needs_groups = { what = what, line = place.here() }
  end
  return axes
end

function kernel.index(axis) return trace.node { op = "index", name = "ordinal", axes = axis } end
function kernel.extent(axes) return trace.node { op = "extent", name = "terms_counted", counted = axes } end

-- Whether the kernel is for training. One that asks is traced both ways.
function kernel.is_training()
  open.asks_training = true
  return open.training
end

-- Slots

-- Takes the fields of trace.declare, and adds the slot's index.
function kernel.declare(slot)
  if open.named[slot.name] then
    check.fail("two tensors or scalars are named '%s'; rename one with name = \"...\"", slot.name)
  end
  slot.index = trace.declare(slot)
  slot.step = open.step
  open.named[slot.name] = slot
  return slot
end

-- The check for a name that the user gives to a tensor or a scalar.
function kernel.free_name(name)
  if type(name) == "number" then
    check.fail("%s is not a valid name; a constant goes in a function, as in function(x) return x * 2 end", name)
  end
  check.identifier(name, "name")
  if RESERVED[name] or name:sub(1, 5) == "grad_" then
    check.fail("'%s' is reserved, as are x, y, mean, rstd, seed, offset and grad_*", name)
  end
  return name
end

-- The value of an input tensor. One with a `neutral` value may be left out of a plan. Here and in the
-- other slots, a nil dtype is that of x.
function kernel.input(name, axes, dtype, neutral, of_norm)
  local is_parameter = kernel.use_axes(axes, name) & ~check.CHANNEL == 0
  dtype = dtype or open.dtypes[name] or is_parameter and open.param_dtype or nil
  local slot = open.named[name]
  local repeated = slot and slot.step == open.step and slot.role == "input" and slot.axes == axes
    and (slot.dtype or open.dtype) == (dtype or open.dtype) and not slot.optional and not neutral
  if not repeated then
    slot = kernel.declare {
      name = name, role = "input", dtype = dtype, axes = axes, optional = neutral ~= nil, value = neutral,
      of_norm = of_norm,
    }
  end
  local value = trace.load(slot.index)
  return is_parameter and open.round_params and trace.round(value, nil) or value
end

function kernel.scalar(name, value, low, high)
  local slot = kernel.declare { name = name, role = "scalar", dtype = "f32", value = value, low = low, high = high }
  return trace.load(slot.index)
end

-- Takes the fields of trace.declare.
function kernel.output(slot, value)
  slot.role, slot.optional = "output", true
  trace.store(kernel.declare(slot).index, value)
end

-- Settings

local function check_shapes(shapes, what)
  if type(check.list(shapes, what)[1]) == "number" then shapes = { shapes } end
  local copies = {}
  for index, shape in ipairs(shapes) do
    if type(shape) == "string" then check.fail("each of the '%s' must be a list, as in { 512, 768 }", what) end
    if #check.list(shape, "shape") < 1 or #shape > MAX_RANK then
      check.fail("each of the '%s' must have 1 to %d dimensions", what, MAX_RANK)
    end
    copies[index] = {}
    for axis, extent in ipairs(shape) do copies[index][axis] = math.tointeger(check.extent(extent, what)) end
  end
  return copies
end

local function check_dtypes(dtypes, what)
  if type(dtypes) ~= "table" then check.fail("'%s' must be a table such as { gamma = \"f32\" }", what) end
  local copy = {}
  for _, name in ipairs(check.sorted_keys(dtypes)) do
    local is_index = name == "position_ids" and check.is_integer_dtype(dtypes[name])
    copy[kernel.free_name(name)] = check[is_index and "index_dtype" or "stored_dtype"](dtypes[name], name)
  end
  return copy
end

local SETTINGS = {
  dtype = check.dtype, out_dtype = check.dtype, param_dtype = check.stored_dtype, round_params = check.boolean,
  dtypes = check_dtypes, channels = check.count, layout = check.layout, shapes = check_shapes,
  groups = check.count, backward = check.boolean, invariant = check.boolean, training = check.boolean,
}

kernel.SETTINGS = SETTINGS

local function read_body(name, body)
  local new = {
    name = name, line = defined[name], dtype = "f32", layout = "channels_last", shapes = {}, invariant = true,
    training = true, dtypes = {}, steps = {}, named = {}, norms = {}, random_steps = 0,
    states_dtype = body.dtype ~= nil, states_layout = body.layout ~= nil,
  }
  for _, key in ipairs(check.sorted_keys(body)) do
    if type(key) == "string" then
      place.blame(key)
      if not SETTINGS[key] then
        check.unknown("setting", key, SETTINGS, "use one of " .. table.concat(check.sorted_keys(SETTINGS), ", "))
      end
      new[key] = SETTINGS[key](body[key], key)
      place.blame()
    elseif key ~= #new.steps + 1 then
      check.fail("step %d of kernel %s is nil", #new.steps + 1, name)
    elseif key > MAX_STEPS then
      check.fail("a kernel may have at most %d steps", MAX_STEPS)
    else
      new.steps[key] = step.check(body[key], string.format("step %d of kernel %s", key, name))
    end
  end
  return new
end

local function check_widths()
  place.blame "shapes"
  for _, shape in ipairs(open.shapes) do
    local channels = shape[open.layout == "channels_first" and math.min(2, #shape) or #shape]
    local shown = table.concat(shape, "x")
    if open.doubled then channels = channels // 2 end
    if open.channels and channels ~= open.channels then
      check.fail("shape %s has %d channels in %s%s, but channels = %d", shown, channels,
        open.doubled and "each half, in " or "", open.layout, open.channels)
    elseif channels % (open.groups or 1) ~= 0 then
      check.fail("%d groups do not divide the %d channels of shape %s", open.groups, channels, shown)
    end
  end
  place.blame()
end

local function check_axes()
  if open.groups or not open.needs_groups then return end
  place.blame(open.needs_groups.line)
  check.fail("'%s' goes by group or member, but the kernel has no groups; set groups = ...", open.needs_groups.what)
end

local function check_named_dtypes()
  place.blame "dtypes"
  for _, name in ipairs(check.sorted_keys(open.dtypes)) do
    local slot = open.named[name]
    if not slot or slot.role ~= "input" and slot.role ~= "state" then
      check.fail("'dtypes' names '%s', which is no input of the kernel", name)
    end
  end
  place.blame()
end

-- Tracing

-- The steps and the settings that no variant changes, as text.
local function body_text()
  local parts = {}
  for _, name in ipairs { "channels", "groups", "out_dtype", "round_params" } do
    if open[name] then parts[#parts + 1] = name .. " = " .. step.text_of(open[name]) end
  end
  for _, name in ipairs { "invariant", "training" } do
    if not open[name] then parts[#parts + 1] = name .. " = false" end
  end
  for _, item in ipairs(open.steps) do parts[#parts + 1] = step.text_of(item) end
  return table.concat(parts, ", ")
end

local function apply_steps()
  local value = trace.load(kernel.declare { name = "x", role = "input", dtype = open.dtype, axes = check.ALL }.index)
  local names = {}
  open.x = value
  for index, item in ipairs(open.steps) do
    open.step, names[index] = index, step.name_of(item)
    place.blame(step.place_of(item))
    if open.final then check.fail("%s must be the last step", open.final) end
    local result = item(value)
    if not trace.is_value(result) and type(result) ~= "number" then
      check.fail("step %d must return a traced value, not %s%s", index, check.show(result),
        result == nil and "; is a return missing?" or "")
    end
    if open.final and not rawequal(result, open.final_value) then
      check.fail("%s must be the last step, and its result must be returned as it is", open.final)
    end
    -- Rounding to f32 keeps a product from fusing into the next step's sum, so that a step which
    -- does nothing (dropout at p = 0) changes no bit.
    value = trace.name(trace.round(result, "f32"), names[index] .. "_out")
  end
  place.blame()
  open.summary = table.concat(names, ", ")
  return value
end

local function refuse_second(name) check.fail("kernel '%s' is already defined on line %d", name, defined[name]) end

local function trace_kernel(new)
  trace.open(new.again)
  open = new
  open.body = body_text()
  local y = apply_steps()
  kernel.output({
    name = "y", axes = check.ALL, dtype = open.out_dtype, packing = open.y_packing, span = open.y_span,
  }, y)
  check_widths()
  check_axes()
  check_named_dtypes()
  trace.close(open)
  open = nil
end

local function define(name, body)
  if not bodiless[name] then refuse_second(name) end
  bodiless[name] = nil
  if type(body) ~= "table" or step.is_step(body) then
    check.fail("kernel '%s' needs a table of settings and steps, not %s", name, check.show(body))
  end
  local new = read_body(name, body)
  trace_kernel(new)
  if not (new.training and new.asks_training) then return end
  new = read_body(name, body)
  new.training, new.again = false, true
  trace_kernel(new)
end

function kernel.new(name, body, ...)
  if select("#", ...) > 0 then check.fail("a kernel's steps go in braces: kernel \"name\" { ... }") end
  if type(name) == "table" then check.fail("a kernel needs a name: kernel \"name\" { ... }") end
  if defined[check.identifier(name, "kernel name")] then refuse_second(name) end
  defined[name] = place.here()
  bodiless[name] = defined[name]
  if body ~= nil then return define(name, body) end
  return function(later) define(name, later) end
end

-- Called when the spec has ended.
function kernel.finish()
  for _, name in ipairs(check.sorted_keys(bodiless)) do
    place.blame(bodiless[name])
    check.fail("kernel '%s' has no body; write kernel \"%s\" { ... }", name, name)
  end
end

return kernel

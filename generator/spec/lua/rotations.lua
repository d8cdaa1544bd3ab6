-- Steps that pair each channel with another: swap, the rotary embedding, and the gated linear unit.
local activations = require "activations"
local check = require "check"
local kernel = require "kernel"
local maths = require "maths"
local step = require "step"
local trace = require "trace"

local where, lt, eq, floor = maths.where, maths.lt, maths.eq, maths.floor

local rotations = {}

local function swap(x, interleaved, dim)
  return trace.node({ op = "swap", name = "swapped", axes = check.ALL, span = dim, interleaved = interleaved }, x)
end

rotations.swap = step.new("swap", {
  { "pairing", check.word("halves", "pairs"), "halves", positional = true }, { "dim", check.dim },
  { "groups", check.count },
}, function(x, options)
  kernel.use_groups(options.groups, "swap")
  return swap(x, options.pairing == "pairs", options.dim)
end)

-- A pair's element of cos or sin. It is 0 for a channel from dim on, and NaN in a row whose id is
-- outside the table.
local function pair_input(name, options)
  local packing = check.PER_PAIR | (options.interleaved and check.INTERLEAVED or 0)
    | (options.indexed and check.INDEXED or 0)
  return trace.load(kernel.declare {
    name = name, role = "input", dtype = options.dtype or kernel.current("rope").dtypes[name],
    axes = check.ALL & ~check.GROUP, packing = packing, span = options.dim,
  }.index)
end

local function declare_ids(current)
  local dtype = check.index_dtype(current.dtypes.position_ids or "i64", "position_ids")
  kernel.declare { name = "position_ids", role = "input", dtype = dtype, axes = check.SAMPLE | check.POSITION }
  kernel.declare { name = "table_length", role = "scalar", dtype = "u64" }
end

rotations.rope = step.new("rope", {
  { "groups", check.count }, { "dim", check.dim }, { "interleaved", check.boolean, false },
  { "indexed", check.boolean, false }, { "rounded", check.boolean, false }, { "dtype", check.stored_dtype },
}, function(x, options)
  local current = kernel.current "rope"
  if current.named.cos then check.fail("'rope' needs the names cos and sin, so a kernel may have only one") end
  kernel.use_groups(options.groups, "rope")
  local cos, sin = pair_input("cos", options), pair_input("sin", options)
  if options.indexed then declare_ids(current) end

  local member, dim = kernel.index(check.MEMBER), options.dim or kernel.extent(check.MEMBER)
  local is_first = options.interleaved and eq(floor(member / 2), member / 2) or lt(member, dim / 2)
  local straight = x * cos
  local crossed = swap(x, options.interleaved, options.dim) * trace.name(where(is_first, -sin, sin), "signed_sin")
  if options.rounded then straight, crossed = trace.round(straight, nil), trace.round(crossed, nil) end
  return options.dim and where(lt(member, dim), straight + crossed, x - cos) or straight + crossed
end)

rotations.glu = step.new("glu", {
  { "activation", step.check, activations.silu, positional = true },
}, function(x, options)
  local current = kernel.current "glu"
  if current.step ~= 1 or current.doubled or not rawequal(x, current.x) then
    check.fail("'glu' must be the first step, and be given x as it is")
  end
  current.doubled = true
  return options.activation(x) * trace.second_half(current.named.x.index)
end)

return rotations

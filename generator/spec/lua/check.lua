-- Checks of what a spec says, each with a message that names the cause. A check takes the value and
-- the name under which the user gave it, and returns the value in its canonical form.
--
-- Specs share the string metatable, from which the sandbox takes the pattern functions: the modules
-- of the spec language call those as string.find(s, ...), never as s:find(...).
local trace = require "trace"

local check = {}

local MAX_NAME = 63
local MAX_EXTENT = 1 << 40
local F32_MAX = 0x1.fffffep127

check.SAMPLE, check.POSITION, check.GROUP, check.MEMBER = 1, 2, 4, 8
check.CHANNEL = check.GROUP | check.MEMBER
check.ALL = check.SAMPLE | check.POSITION | check.CHANNEL

-- A tensor's packing, as in normforge/types.h
check.PER_BLOCK, check.BY_COLUMNS, check.SWIZZLED = 2, 4, 8
check.PER_PAIR, check.INTERLEAVED, check.INDEXED = 16, 32, 64

function check.fail(format, ...) error(string.format(format, ...), 0) end

-- A value as a message shows it: short, and with no address in it.
function check.show(value)
  if type(value) == "string" then
    return "'" .. string.gsub(value:sub(1, MAX_NAME + 1), "%c", "?") .. "'"
  elseif trace.is_value(value) then
    return "a traced value"
  elseif type(value) == "table" and getmetatable(value) and getmetatable(value).__name == "step" then
    return "a step"
  elseif type(value) == "table" or type(value) == "function" then
    return "a " .. type(value)
  end
  return tostring(value)
end

function check.sorted_keys(map)
  local keys = {}
  for key in next, map do
    if type(key) ~= "number" and type(key) ~= "string" then
      check.fail("keys must be numbers or strings, not %s", check.show(key))
    end
    keys[#keys + 1] = key
  end
  table.sort(keys, function(a, b)
    if type(a) ~= type(b) then return type(a) == "number" end
    return a < b
  end)
  return keys
end

local function simplified(name) return (string.gsub(name:sub(1, MAX_NAME):lower(), "[%s_-]", "")) end

-- Edits, a swap of neighbours counting as one.
local function distance(a, b)
  local before, last = nil, {}
  for j = 0, #b do last[j] = j end
  for i = 1, #a do
    local row = { [0] = i }
    for j = 1, #b do
      row[j] = math.min(last[j] + 1, row[j - 1] + 1, last[j - 1] + (a:byte(i) == b:byte(j) and 0 or 1))
      if i > 1 and j > 1 and a:byte(i) == b:byte(j - 1) and a:byte(i - 1) == b:byte(j) then
        row[j] = math.min(row[j], before[j - 2] + 1)
      end
    end
    before, last = last, row
  end
  return last[#b]
end

-- Fails on a name that is not a key of `known`, with the nearest one or, failing that, `listed`.
function check.unknown(what, name, known, listed)
  local nearest, least
  for _, candidate in ipairs(type(name) == "string" and check.sorted_keys(known) or {}) do
    local a, b = simplified(name), simplified(tostring(candidate))
    local edits = distance(a, b)
    if #a >= 3 and #b >= 3 and (a:sub(1, #b) == b or b:sub(1, #a) == a) then
      edits = math.min(edits, 1.5 + edits / 100)
    end
    if edits < (least or math.max(1, #a // 3) + 0.9) and edits < #a then nearest, least = candidate, edits end
  end
  local advice = nearest and "; did you mean '" .. nearest .. "'?" or listed and "; " .. listed or ""
  check.fail("unknown %s %s%s", what, check.show(name), advice)
end

-- A check that accepts the canonical names in `valid`, in any case, and their other spellings.
local function one_of(valid, spellings)
  local allowed, listed = {}, "use one of " .. table.concat(valid, ", ")
  for _, name in ipairs(valid) do allowed[name] = true end
  return function(value, what)
    if type(value) ~= "string" then
      check.fail("'%s' must be a string, not %s; %s", what, check.show(value), listed)
    end
    local key = string.gsub(simplified(value), "^torch%.", "")
    for _, name in ipairs(valid) do
      if simplified(name) == key or spellings[key] == name then return name end
    end
    if spellings[key] then check.fail("%s cannot be %s; %s", what, check.show(value), listed) end
    return check.unknown(what, value, allowed, listed)
  end
end

local DTYPES = {
  f32 = "f32", fp32 = "f32", float32 = "f32", float = "f32", single = "f32",
  f16 = "f16", fp16 = "f16", float16 = "f16", half = "f16",
  bf16 = "bf16", bfloat16 = "bf16",
  f8e4m3 = "f8e4m3", fp8e4m3 = "f8e4m3", e4m3 = "f8e4m3", float8e4m3fn = "f8e4m3",
  f8e5m2 = "f8e5m2", fp8e5m2 = "f8e5m2", e5m2 = "f8e5m2", float8e5m2 = "f8e5m2",
  int8 = "int8", i8 = "int8", i32 = "i32", int32 = "i32", i64 = "i64", int64 = "i64",
  mxfp8 = "mxfp8", mxfp4 = "mxfp4", nvfp4 = "nvfp4",
  f64 = "f64", fp64 = "f64", float64 = "f64", double = "f64",
}
function check.is_dtype(name) return type(name) == "string" and DTYPES[simplified(name)] ~= nil end
function check.is_integer_dtype(name) return check.is_dtype(name) and DTYPES[simplified(name)]:sub(1, 1) == "i" end
check.dtype = one_of({ "f32", "f16", "bf16" }, DTYPES)
check.stored_dtype = one_of({ "f32", "f16", "bf16", "f8e4m3", "f8e5m2" }, DTYPES)
check.index_dtype = one_of({ "i32", "i64" }, DTYPES)
check.quantized_dtype = one_of({ "int8", "f8e4m3", "f8e5m2", "mxfp8", "mxfp4", "nvfp4" }, DTYPES)

function check.word(...) return one_of({ ... }, {}) end

check.layout = one_of({ "channels_last", "channels_first" }, {
  nhwc = "channels_last", nlc = "channels_last", ndhwc = "channels_last",
  nchw = "channels_first", ncl = "channels_first", ncdhw = "channels_first",
})

local axis = one_of({ "sample", "position", "channel", "group", "member" }, {
  samples = "sample", positions = "position", channels = "channel", groups = "group", members = "member",
})

-- A list with no gaps and no named fields.
function check.list(value, what)
  if type(value) ~= "table" then check.fail("'%s' must be a list, not %s", what, check.show(value)) end
  for index, key in ipairs(check.sorted_keys(value)) do
    if key ~= index then check.fail("'%s' must be a plain list, with no nil and no named field", what) end
  end
  return value
end

-- One axis or a list of them, as a set.
function check.axes(value, what)
  local set = 0
  for _, name in ipairs(type(value) == "string" and { value } or check.list(value, what)) do
    set = set | check[axis(name, "axis"):upper()]
  end
  return set
end

function check.boolean(value, what)
  if type(value) ~= "boolean" then
    check.fail("'%s' must be true or false, not %s", what, check.show(value))
  end
  return value
end

function check.string(value, what)
  if type(value) ~= "string" or string.find(value, "\0", 1, true) then
    check.fail("'%s' must be a string, not %s", what, check.show(value))
  end
  return value
end

local function number_where(accepts, wanted)
  return function(value, what)
    if type(value) ~= "number" or not accepts(value) then
      check.fail("'%s' must be %s, not %s", what, wanted, check.show(value))
    end
    return value
  end
end

local function whole(least)
  return function(n) return n >= least and n <= MAX_EXTENT and n == n // 1 end
end

check.number = number_where(function(n) return n == n end, "a number")
check.probability = number_where(function(n) return n >= 0 and n <= 1 end, "a number from 0 to 1")
check.eps = number_where(function(n) return n >= 0 and n <= F32_MAX end, "a finite number, 0 or more")
check.count = number_where(whole(1), "a whole number from 1 to 2^40")
check.dim = number_where(function(n) return whole(2)(n) and n <= 1 << 24 and n % 2 == 0 end,
  "an even number from 2 to 2^24")
check.block = number_where(function(n) return whole(16)(n) and n <= 256 and n & n - 1 == 0 end,
  "16, 32, 64, 128 or 256")
check.extent = number_where(whole(0), "a whole number from 0 to 2^40")

-- Names reach generated source, so this is the only way in for one.
function check.identifier(value, what)
  if type(value) ~= "string" or #value > MAX_NAME or not string.find(value, "^[A-Za-z][A-Za-z0-9_]*$") then
    check.fail("%s is not a valid %s: use up to %d letters, digits and _, starting with a letter",
      check.show(value), what, MAX_NAME)
  end
  return value
end

return check

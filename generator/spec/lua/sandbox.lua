-- The globals of a spec: the language, and the part of Lua that reaches nothing outside, gives the
-- same result on every run, and cannot loop where the instruction limit does not see it.
local check = require "check"
local kernel = require "kernel"
local maths = require "maths"
local place = require "place"
local trace = require "trace"
local truth = require "truth"

local MAX_LIST = 1 << 20

local WITHHELD = {}
for name in string.gmatch([[
  collectgarbage coroutine debug dofile getmetatable io load loadfile next os package pcall print
  rawequal rawget rawlen rawset require setmetatable utf8 warn xpcall math.random math.randomseed
  string.dump string.find string.gmatch string.gsub string.match string.pack string.unpack table.move
]], "%S+") do
  WITHHELD[name] = true
end

local LITERALS = { True = "true", False = "false", None = "nil", null = "nil" }

-- Names that other libraries have, and what to do here.
local ADVICE = { swish = "use silu", pi = "use math.pi", sign = "use copysign(1, x) or where" }
for name in string.gmatch("mean sum", "%S+") do ADVICE[name] = "use reduce_" .. name end
for name in string.gmatch("var std", "%S+") do ADVICE[name] = "use a norm, or reduce_mean((x - reduce_mean(x)) ^ 2)" end
for name in string.gmatch("gamma beta weight", "%S+") do
  ADVICE[name] = string.format("read a tensor with input(\"%s\", \"channel\")", name)
end

local function refuse_name(name, fields, prefix)
  place.blame(type(name) == "string" and name or nil, "before")
  if type(name) == "string" and WITHHELD[prefix .. name] then
    check.fail("'%s' is not available in a spec", prefix .. name)
  elseif LITERALS[name] then
    check.fail("unknown name '%s'; did you mean '%s'?", name, LITERALS[name])
  elseif ADVICE[name] and prefix == "" then
    check.fail("unknown name '%s'; %s", name, ADVICE[name])
  elseif check.is_dtype(name) or name == "channels_first" or name == "channels_last" then
    check.fail("unknown name '%s'; write it in quotes, as \"%s\"", name, name)
  end
  check.unknown("name", name, fields)
end

-- Makes reading a missing field an error.
local function strict(fields, prefix)
  return setmetatable(fields, { __index = function(_, name) refuse_name(name, fields, prefix) end })
end

local function library(name, kept, replaced)
  for field in string.gmatch(kept, "%S+") do replaced[field] = _G[name][field] end
  return strict(replaced, name .. ".")
end

-- Addresses differ from run to run.
local function show(value) return type(value) == "string" and value or check.show(value) end

local function format(pattern, ...)
  local arguments = table.pack(...)
  for index = 1, arguments.n do
    if type(arguments[index]) ~= "number" then arguments[index] = show(arguments[index]) end
  end
  for conversion in string.gmatch(pattern, "%%[-+ #%d.]*(.?)") do
    if conversion == "p" then check.fail("'%%p' is not available in a spec") end
  end
  return string.format(pattern, table.unpack(arguments, 1, arguments.n))
end

local function rep(text, count, separator)
  return text == "" and (separator or "") == "" and "" or string.rep(text, count, separator)
end

-- A sparse table can claim any length, and these functions would walk all of it.
local function bounded(f)
  return function(list, ...)
    if #list > MAX_LIST then check.fail("a list may hold at most %d items", MAX_LIST) end
    return f(list, ...)
  end
end

-- Lua's sort takes pivots from the clock, so equal items are kept in their order.
local function sort(list, compare)
  local function before(a, b)
    if compare then return truth.test(compare(a, b)) end
    return a < b
  end
  local items, order = {}, {}
  for index = 1, #list do items[index], order[index] = list[index], index end
  table.sort(order, function(i, j) return before(items[i], items[j]) or i < j and not before(items[j], items[i]) end)
  for index, from in ipairs(order) do list[index] = items[from] end
end

local function sorted_pairs(map)
  if type(map) ~= "table" then check.fail("'pairs' needs a table, not %s", check.show(map)) end
  local keys, index = check.sorted_keys(map), 0
  return function()
    index = index + 1
    return keys[index], rawget(map, keys[index])
  end
end

-- People write math.exp(x) for exp(x).
local function also_traced(name)
  return function(x, ...)
    local traced = trace.is_value(x) or trace.is_value((...))
    local f = not traced and math[name] or maths[name]
    return (f(x, ...))
  end
end

local math_functions = {}
for name in string.gmatch("abs atan cos exp floor log max min pow sin sqrt tanh", "%S+") do
  math_functions[name] = also_traced(name)
end
for _, name in ipairs { "tointeger", "type" } do
  math_functions[name] = truth.plain_only("math." .. name, math[name])
end

local globals = {
  assert = function(value, ...) return assert(truth.test(value), ...) end,
  error = error, ipairs = ipairs, pairs = sorted_pairs, select = select,
  tonumber = truth.plain_only("tonumber", tonumber), tostring = show, type = type,
  math = library("math", "acos asin ceil fmod huge maxinteger mininteger pi tan", math_functions),
  string = library("string", "byte char len lower reverse sub upper", { format = format, rep = rep }),
  table = library("table", "concat pack unpack", {
    insert = bounded(table.insert), remove = bounded(table.remove), sort = bounded(sort),
  }),
  kernel = kernel.new,
}
for _, module in ipairs { "maths", "activations", "reductions", "norms", "rotations", "quantize", "steps" } do
  for name, value in pairs(require(module)) do globals[name] = value end
end

-- A copy, so that a spec which assigns to string.sub does not change the language's own code.
local methods = {}
for name, value in pairs(globals.string) do methods[name] = value end
getmetatable("").__index = strict(methods, "string.")

-- A global may have a setting's name, but one that is never read was meant as the setting.
local settings, unread = {}, {}
setmetatable(globals, {
  __newindex = function(_, name, value)
    if not kernel.SETTINGS[name] then return rawset(globals, name, value) end
    if settings[name] == nil then unread[name] = place.here() end
    settings[name] = value
  end,
  __index = function(_, name)
    if settings[name] == nil then refuse_name(name, globals, "") end
    unread[name] = nil
    return settings[name]
  end,
})

local function finish()
  kernel.finish()
  for _, name in ipairs(check.sorted_keys(unread)) do
    place.blame(unread[name])
    check.fail("'%s' has no effect here; a setting goes inside a kernel's braces", name)
  end
end

-- Takes the chunk that nf_guard_tests made of a spec.
local function run(chunk)
  chunk(truth.test, truth.choice, truth.equal, truth.key)()
  finish()
end

return { globals = globals, run = run }

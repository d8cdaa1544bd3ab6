-- The globals of a spec: the language, and the part of Lua that reaches nothing outside, gives the
-- same result on every run, and cannot loop where the instruction limit does not see it.
local check = require "check"
local maths = require "maths"
local trace = require "trace"

local MAX_LIST = 1 << 20

local WITHHELD = {}
for name in string.gmatch([[
  collectgarbage coroutine debug dofile getmetatable io load loadfile next os package pcall print
  rawequal rawget rawlen rawset require setmetatable utf8 warn xpcall math.random math.randomseed
  string.dump string.find string.gmatch string.gsub string.match string.pack string.unpack table.move
]], "%S+") do
  WITHHELD[name] = true
end

-- Makes reading a missing field an error.
local function strict(fields, prefix)
  return setmetatable(fields, {
    __index = function(_, name)
      if type(name) == "string" and WITHHELD[prefix .. name] then
        check.fail("'%s' is not available in a spec", prefix .. name)
      end
      check.unknown("name", name, fields)
    end,
  })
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

local function sort(list, before)
  table.sort(list, before or function(a, b) return a < b end)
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
    local f = (trace.is_value(x) or trace.is_value((...))) and maths[name] or math[name]
    return (f(x, ...))
  end
end

local math_functions = {}
for name in string.gmatch("abs atan cos exp floor log max min sin sqrt", "%S+") do
  math_functions[name] = also_traced(name)
end

local globals = {
  assert = assert, error = error, ipairs = ipairs, pairs = sorted_pairs, select = select,
  tonumber = tonumber, tostring = show, type = type,
  math = library("math", "acos asin ceil fmod huge maxinteger mininteger pi tan tointeger type", math_functions),
  string = library("string", "byte char len lower reverse sub upper", { format = format, rep = rep }),
  table = library("table", "concat pack unpack", {
    insert = bounded(table.insert), remove = bounded(table.remove), sort = bounded(sort),
  }),
  kernel = require("kernel").new,
}
for _, module in ipairs { "maths", "activations", "norms", "steps" } do
  for name, value in pairs(require(module)) do globals[name] = value end
end

-- A copy, so that a spec which assigns to string.sub does not change the language's own code.
local methods = {}
for name, value in pairs(globals.string) do methods[name] = value end
getmetatable("").__index = strict(methods, "string.")

return strict(globals, "")

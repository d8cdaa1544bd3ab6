-- The names, settings, options and tensors of the spec language, by watching it being defined.
-- luacheck: std lua54
local loaded = ...
loaded.place = { here = function() return 1 end, blame = function() end }
local gmatch, match = string.gmatch, string.match
local check, step = require "check", require "step"

local lines = {}
local function promise(...) lines[#lines + 1] = string.format(...) end

-- A check that takes one of some words lists them when it refuses.
local function promise_words(what, checker)
  local _, refusal = pcall(checker, true, what)
  for word in gmatch(match(tostring(refusal), "use one of (.*)") or "", "[%w_]+") do
    promise("%s accepts %s", what, word)
  end
end

local EXAMPLES = { groups = 2, name = "given" } -- for the options that are required
local steps, new = {}, step.new

function step.new(name, options, apply)
  local position, required = 0, {}
  for _, option in ipairs(options) do
    local what = string.format("step %s option %s", name, option[1])
    local default = option[3]
    if option[2] == check.axes and default then default = "the set of axes " .. default end
    promise("%s: default %s", what, step.is_step(default) and step.name_of(default) or tostring(default))
    promise_words(what, option[2])
    if option.positional then
      position = position + 1
      promise("%s: at position %d", what, position)
    end
    if option.required then required[option[1]] = EXAMPLES[option[1]] end
  end
  local made = new(name, options, apply)
  if #options > 0 then steps[name] = made(required) end
  promise("step %s requires: (%s)", name, table.concat(check.sorted_keys(required), ", "))
  return made
end

local globals = require("sandbox").globals
for name, value in pairs(globals) do
  promise("name %s", name)
  for field in next, type(value) == "table" and value or {} do promise("name %s.%s", name, field) end
end

for name, checker in pairs(require("kernel").SETTINGS) do
  promise("setting %s", name)
  promise_words("setting " .. name, checker)
end
promise_words("axes", function() check.axes { true } end)

-- The program lists each kernel's slots.
for name, made in pairs(steps) do globals.kernel(name, { backward = name ~= "quantize", made }) end

return table.concat(lines, "\n")

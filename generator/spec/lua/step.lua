-- Steps are callable objects. Given a traced value they apply: silu(x), leaky_relu(x, 0.2). Given
-- anything else they return a configured copy: dropout(0.1), scale { name = "gamma" }.
local check = require "check"
local place = require "place"
local trace = require "trace"

local step = {}

local Step = { __name = "step" }
local hidden = setmetatable({}, { __mode = "k" }) -- each step's fields, out of a spec's reach

local function make(fields)
  local object = setmetatable({}, Step)
  hidden[object] = fields
  return object
end

function step.is_step(value) return hidden[value] ~= nil end

function step.check(value, what)
  if type(value) == "function" or hidden[value] then return value end
  local advice = type(value) == "string" and "; write a step's name without quotes"
    or type(value) == "table" and "; is there a comma before a step's options, or a list inside the list?" or ""
  return check.fail("%s must be a step or a function, not %s%s", what, check.show(value), advice)
end

-- A function does not know its name, but the line that defines it has one if it is `function name(`.
local function declared_name(f)
  local line = place.here(f)
  local name, rest = string.match(line and place.text(line) or "", "^[local%s]*function%s+(%a[%w_]*)%s*%((.*)")
  return name and not string.find(rest, "function", 1, true) and name
end

function step.name_of(item) return hidden[item] and hidden[item].kind.name or declared_name(item) or "function" end

local function function_text(f)
  local line, last = place.here(f)
  local source = line and line == last and string.match(place.text(line) or "", "%f[%w]function%s*%(.*%f[%w]end")
  return declared_name(f) or source and not string.find(source, "function", 2, true) and source or "function ... end"
end

local function options_text(fields)
  local parts = {}
  for _, name in ipairs(check.sorted_keys(fields.given)) do
    parts[#parts + 1] = name .. " = " .. fields.given[name]
  end
  return #parts > 0 and " { " .. table.concat(parts, ", ") .. " }" or "()"
end

-- A step or the value of an option, as a spec would have it on one line.
function step.text_of(value)
  local fields = hidden[value]
  if fields then return fields.kind.text or fields.kind.name .. options_text(fields) end
  if type(value) == "function" then return function_text(value) end
  if type(value) == "table" then return #value == 0 and "{}" or '{ "' .. table.concat(value, '", "') .. '" }' end
  if type(value) == "string" then return (string.gsub(string.format("%q", value), "\n", "n")) end
  if type(value) ~= "number" then return tostring(value) end
  if math.abs(value) == math.huge then return value < 0 and "-math.huge" or "math.huge" end
  return tonumber(tostring(value)) == value and tostring(value) or string.format("%.17g", value)
end

function step.place_of(item)
  if hidden[item] then return hidden[item].line or hidden[item].kind.name end
  return (place.here(item))
end

local function option_name(kind, key, value)
  local names = check.sorted_keys(kind.options)
  if hidden[value] and type(key) == "number" and not kind.positional[key] then
    check.fail("steps do not nest; list them in order, as in %s(), %s()", step.name_of(value), kind.name)
  end
  if #names == 0 then check.fail("'%s' takes no options", kind.name) end
  local listed = kind.name .. " takes " .. table.concat(names, ", ")
  if type(key) == "number" then
    return kind.positional[key] or check.fail("name the options, as in { %s = ... }; %s", kind.example, listed)
  end
  return kind.options[key] and key or check.unknown("option", key, kind.options, listed)
end

-- The options of a step, changed by positional arguments and then, if the last is a table, by that.
-- The second result has the text of each that has been given.
local function configured(fields, ...)
  local given, options, texts = table.pack(...), {}, {}
  local last = given[given.n]
  for index = 1, given.n do
    if given[index] == nil then check.fail("'%s' was given nil", fields.kind.name) end
  end
  given.n = nil
  if type(last) == "table" and not hidden[last] then
    given[#given] = nil
    local before = #given
    for _, key in ipairs(check.sorted_keys(last)) do
      given[type(key) == "number" and before + key or key] = last[key]
    end
  end
  for name, value in pairs(fields.options) do options[name], texts[name] = value, fields.given[name] end
  for _, key in ipairs(check.sorted_keys(given)) do
    local name = option_name(fields.kind, key, given[key])
    options[name] = fields.kind.options[name](given[key], name)
    texts[name] = step.text_of(given[key])
  end
  return options, texts
end

function Step:__newindex(key)
  local name = hidden[self].kind.name
  check.fail("cannot set %s on '%s'; %s { option = value } gives a configured copy", check.show(key), name, name)
end

for _, event in ipairs { "__add", "__sub", "__mul", "__div", "__pow", "__unm" } do
  Step[event] = function()
    check.fail("a step is not a value; apply it, as in relu(x), or read a tensor with input()")
  end
end

function Step:__call(x, ...)
  local fields = hidden[self]
  local kind = fields.kind
  if kind.variadic and x ~= nil then return (kind.apply(x, ...)) end
  if trace.is_value(x) or (type(x) == "number" and not next(kind.options)) then
    local options, given = configured(fields, ...)
    for _, name in ipairs(kind.required) do
      if options[name] == nil then check.fail("'%s' needs %s = ...", kind.name, name) end
    end
    return (kind.apply(x, options, given))
  end
  local options, given = fields.options, fields.given
  if x ~= nil then options, given = configured(fields, x, ...) end
  return make { kind = kind, options = options, given = given, line = place.here() }
end

-- A new kind of step, from its name, its options and apply(x, options, those stated). Each option is
-- { name, check, default }, and may be marked `positional` or `required`.
function step.new(name, options, apply)
  local kind = { name = name, apply = apply, options = {}, positional = {}, required = {} }
  kind.example = options[1] and options[1][1]
  local defaults = {}
  for _, option in ipairs(options) do
    kind.options[option[1]], defaults[option[1]] = option[2], option[3]
    if option.positional then table.insert(kind.positional, option[1]) end
    if option.required then table.insert(kind.required, option[1]) end
  end
  return make { kind = kind, options = defaults, given = {} }
end

-- A step with no options that may also be called on several values.
function step.variadic(name, text, apply)
  local object = step.new(name, {}, apply)
  hidden[object].kind.variadic, hidden[object].kind.text = true, text
  return object()
end

return step

-- The template engine. A line that starts with % is Lua. Any other line is output, with each
-- ${expression} replaced by its value. Templates share one environment, which holds `program` and:
--
--   include(...)    runs other templates, and gives what the last of them returns
--   emit(line)      writes a line
--   capture(f)      calls f and returns the lines that it wrote, in place of writing them

local function compile(name, environment)
  local code = {}
  for line in embedded(name):gmatch "([^\n]*)\n" do
    local lua = line:match "^%s*%%(.*)"
    code[#code + 1] = lua or "emit([==[" .. line:gsub("%$(%b{})", function(braced)
      return "]==] .. (" .. braced:sub(2, -2) .. ") .. [==["
    end) .. "]==])"
  end
  return assert(load(table.concat(code, "\n"), "=" .. name, "t", environment))
end

-- A name that is misspelt, or read before the template that sets it, must not pass for false.
local function global(_, name) return _G[name] or error("no template has set " .. name, 2) end

return function(name, program)
  local lines = {}
  local environment = setmetatable({ program = program }, { __index = global })
  function environment.emit(line) lines[#lines + 1] = line end
  function environment.include(...)
    local result
    for _, other in ipairs { ... } do result = compile(other, environment)() end
    return result
  end
  function environment.capture(f)
    local outer = lines
    lines = {}
    f()
    outer, lines = lines, outer
    return outer
  end
  environment.include(name)
  return table.concat(lines, "\n") .. "\n"
end

-- The template engine. A line that starts with % is Lua. Any other line is output, with each
-- ${expression} replaced by its value. Templates share one environment, which holds `program` and:
--
--   include(name)   runs another template, usually one that defines functions
--   emit(line)      writes a line
--   capture(f)      calls f and returns the lines that it wrote, in place of writing them
--
-- C is indented here, by its braces, so a template function need not know how deep it is called.
local WIDTH = 100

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

-- Where to break a line that is too long: at the shallowest comma or operator that fits.
local function break_point(text, room)
  local best, least, depth = nil, math.huge, 0
  for at, character in text:sub(1, room):gmatch "()([()%[%],=+|&])" do
    depth = depth + (character:find "[([]" and 1 or character:find "[)%]]" and -1 or 0)
    local score = depth + (at < room // 2 and 10 or 0)
    if character:find "[,=+|&]" and text:sub(at + 1, at + 1) == " " and score <= least then
      best, least = at, score
    end
  end
  return best
end

local function lay_out(lines)
  local out, depth = {}, 0
  for _, line in ipairs(lines) do
    local text = line:match "^%s*(.*)"
    local first, last = text:sub(1, 1), text:sub(-1)
    if first == "}" then
      depth = depth - 1
      if out[#out] == "" then out[#out] = nil end
    end
    local indent = first == "#" and "" or ("  "):rep(depth)
    local continued = text:sub(1, 2) == "//" and indent .. "// " or indent .. "    "
    while #indent + #text > WIDTH do
      local at = break_point(text, WIDTH - #indent)
      if not at then break end
      out[#out + 1], text, indent = indent .. text:sub(1, at), text:sub(at + 2), continued
    end
    if text ~= "" then
      out[#out + 1] = indent .. text
    elseif out[#out] ~= "" and out[#out]:sub(-1) ~= "{" then
      out[#out + 1] = ""
    end
    if last == "{" then depth = depth + 1 end
  end
  return out
end

return function(name, program)
  local lines = {}
  local environment = setmetatable({ program = program }, { __index = _G })
  function environment.emit(line) lines[#lines + 1] = line end
  function environment.include(other) compile(other, environment)() end
  function environment.capture(f)
    local outer = lines
    lines = {}
    f()
    outer, lines = lines, outer
    return outer
  end
  environment.include(name)
  return table.concat(name:find "%.cu?%.in$" and lay_out(lines) or lines, "\n") .. "\n"
end

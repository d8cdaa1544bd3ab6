-- Lays out lines of C: indents them by their braces, and breaks those that are too long.
local WIDTH = 100

-- A line may break after these. The loosest comes first.
local RANKS = {
  [";"] = 0, [","] = 1, ["?"] = 2, [":"] = 2, ["||"] = 3, ["&&"] = 4, ["|"] = 5, ["+"] = 6, ["-"] = 7, ["*"] = 8,
  ["="] = 100,
}
local BRACKET, TOO_EARLY = 10, 40 -- ranks to add: for each open bracket, and for leaving little on the line

-- The end of what is assigned, if all the rest would then fit on one line.
local function assignment_break(text, room, next_room)
  local at = text:match "^[^(={]*=() [^{]"
  return at and at - 1 <= room and #text - at <= next_room and at - 1 or nil
end

-- The loosest comma or operator that fits, or else the first.
local function operator_break(text, room)
  local best, least, depth = nil, math.huge, 0
  for word, after in text:gmatch "(%S+)() " do
    if word == "//" or after - 1 > room and best then break end
    depth = depth + select(2, word:gsub("[([{]", "")) - select(2, word:gsub("[)%]}]", ""))
    local rank = RANKS[word] or RANKS[word:match "[,;]$"]
    rank = rank and rank + BRACKET * depth + (after < room // 3 and TOO_EARLY or 0)
    if rank and rank <= least then best, least = after - 1, rank end
  end
  return best
end

local function write_code(out, text, indent)
  local head, body = text:match "^(if %b()) ([^{].*)"
  if not head then head, body = text:match "^(for %b()) ([^{].*)" end
  if head and #indent + #text > WIDTH then
    write_code(out, head, indent)
    return write_code(out, body, indent .. "  ")
  end
  local continued = indent .. "    "
  while #indent + #text > WIDTH do
    local at = assignment_break(text, WIDTH - #indent, WIDTH - #continued) or operator_break(text, WIDTH - #indent)
    if not at then break end
    out[#out + 1], text, indent = indent .. text:sub(1, at), text:sub(at + 2), continued
  end
  out[#out + 1] = indent .. text
end

-- A comment that starts with a label goes on in the column after it.
local function write_comment(out, text, indent)
  local label = text:match "^// %l+  +" or "// "
  while #indent + #text > WIDTH do
    local kept = text:sub(1, WIDTH - #indent):match("^.*[ ,]", #label + 1)
    if not kept then break end
    out[#out + 1] = indent .. text:sub(1, #label + #kept):gsub(" $", "")
    text = "//" .. (" "):rep(#label - 2) .. text:sub(#label + #kept + 1):gsub("^ ", "")
  end
  out[#out + 1] = indent .. text
end

return function(lines)
  local out, depth = {}, 0
  for _, line in ipairs(lines) do
    local text = line:match "^%s*(.*)"
    local first = text:sub(1, 1)
    if first == "}" then
      depth = depth - 1
      if out[#out] == "" then out[#out] = nil end
    end
    if first == "#" then
      out[#out + 1] = text
    elseif text ~= "" then
      (text:sub(1, 2) == "//" and write_comment or write_code)(out, text, ("  "):rep(depth))
    elseif out[#out] ~= "" and out[#out]:sub(-1) ~= "{" then
      out[#out + 1] = ""
    end
    if text:sub(-1) == "{" then depth = depth + 1 end
  end
  return out
end

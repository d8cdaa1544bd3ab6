-- Refuses the tests that Lua would decide at once, though a traced value has no number until the
-- kernel runs. syntax.c sends a spec's own tests here. Each function otherwise does what Lua would.
local check = require "check"
local trace = require "trace"

local is_value = trace.is_value
local truth = {}

function truth.test(value)
  if is_value(value) then
    check.fail("Lua's if, and, or and not cannot test a traced value, which is only known when the kernel runs; "
      .. (trace.is_condition(value) and "use where(condition, a, b), &, | and ~"
        or "use where(ne(v, 0), a, b), or v ~= nil to ask whether there is one"))
  end
  return value
end

-- The b of `a and b or c`. A number is chosen whatever it is, as in Lua; a condition may be meant as a test.
function truth.choice(value)
  return is_value(value) and trace.is_condition(value) and truth.test(value) or value
end

function truth.refuse_comparison()
  check.fail("Lua cannot compare traced values, which are only known when the kernel runs; "
    .. "use gt, lt, ge, le, eq or ne with where, as in where(gt(x, 0), x, 0)")
end

local NUMERIC = { userdata = true, number = true, boolean = true }

-- Whatever its number, a traced value is no nil, string, table or function.
function truth.equal(a, b)
  if (is_value(a) or is_value(b)) and NUMERIC[type(a)] and NUMERIC[type(b)] then truth.refuse_comparison() end
  return a == b
end

function truth.key(value)
  if is_value(value) then
    check.fail("a traced value cannot be a table's key, as it is only known when the kernel runs; "
      .. "use where(eq(v, key), a, b)")
  end
  return value
end

-- For a function of Lua's that would answer nil or false for a traced value.
function truth.plain_only(name, f)
  return function(value, ...)
    if is_value(value) then check.fail("'%s' needs a plain number, not a traced value", name) end
    return f(value, ...)
  end
end

return truth

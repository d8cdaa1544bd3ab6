-- The activations. Each is plain spec language; at a kink, the branch taken gives PyTorch's gradient.
-- Comparisons are arranged so that NaN falls through to the branch that keeps it.
local check = require "check"
local maths = require "maths"
local step = require "step"

local where, le, gt, ge = maths.where, maths.le, maths.gt, maths.ge
local exp, expm1, log1p, sigmoid, tanh = maths.exp, maths.expm1, maths.log1p, maths.sigmoid, maths.tanh

local activations = {}

-- `option` and `default` give it one constant, which f takes after x.
local function activation(name, f, option, default)
  local options = option and { { option, check.number, default, positional = true } } or {}
  activations[name] = step.new(name, options, function(x, given) return f(x, given[option]) end)
  return f
end

local relu = activation("relu", function(x) return where(le(x, 0), 0, x) end)
activation("relu6", function(x) return where(ge(x, 6), 6, relu(x)) end)
activation("leaky_relu", function(x, slope) return where(gt(x, 0), x, x * slope) end, "slope", 0.01)
activation("squared_relu", function(x) return relu(x) ^ 2 end)
activation("star_relu", function(x) return 0.8944 * relu(x) * relu(x) - 0.4472 end)
activation("smelu", function(x, beta)
  return where(ge(x, beta), x, relu(x + beta) ^ 2 * (0.25 / beta))
end, "beta", 2)

activation("gelu", function(x) return x * maths.normal_cdf(x) end)
activation("gelu_tanh", function(x)
  -- 1 + tanh(z) is 2 sigmoid(2 z). The cap, far past saturation, keeps the gradient finite.
  local square, slope = x * x, 2 * math.sqrt(2 / math.pi)
  return x * sigmoid(x * (where(gt(square, 1e4), 1e4, square) * (0.044715 * slope) + slope))
end)
activation("quick_gelu", function(x) return x * sigmoid(1.702 * x) end)
activation("silu", function(x) return x * sigmoid(x) end)

local softplus = activation("softplus", function(x) return where(gt(x, 20), x, log1p(exp(x))) end)
activation("mish", function(x) return x * tanh(softplus(x)) end)

local elu = activation("elu", function(x, alpha) return where(gt(x, 0), x, alpha * expm1(x)) end, "alpha", 1)
activation("selu", function(x) return 1.0507009873554805 * elu(x, 1.6732632423543772) end)

local hard_sigmoid = activation("hard_sigmoid", function(x)
  return where(le(x, -3), 0, where(ge(x, 3), 1, (x + 3) * (1 / 6)))
end)
activation("hard_swish", function(x) return x * hard_sigmoid(x) end)

return activations

-- Steps of your own, in Lua and in C. Both are vectorised and differentiated like the built-in ones.
local function snake(x)
  return x + sin(x * input("alpha", "channel")) ^ 2
end

kernel "vocoder" {
  backward = true, shapes = { { 512, 512 } },
  rms_norm(), snake,
}

kernel "vocoder_clipped" {
  backward = true, shapes = { { 512, 512 } },
  rms_norm(), snake, c_function("soft_clip.c", "soft_clip"),
}

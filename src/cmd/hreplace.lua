-- HSET comes first: a full server refuses only a script's first write, so it refuses all or none.
local key, old, new = KEYS[1], redis.call('HKEYS', KEYS[1]), {}
-- Lua's stack limits how many arguments one call can have.
local function call_with(command, list)
  for from = 1, #list, 4000 do
    redis.call(command, key, unpack(list, from, math.min(from + 3999, #list)))
  end
end
call_with('HSET', ARGV)
for at = 1, #ARGV, 2 do new[ARGV[at]] = true end
local stale = {}
for _, field in ipairs(old) do
  if not new[field] then stale[#stale + 1] = field end
end
call_with('HDEL', stale)
return 0

-- Every step of a lock. Its record is kwlock1:<token>:<end of the lease>:<owner>, with times in
-- microseconds of the server's clock. Returns {verdict, token}.
local step, me, lease, seen, floor = ARGV[1], ARGV[2], ARGV[3] * 1000, tonumber(ARGV[4]), tonumber(ARGV[5])
local retention = 600000

local token, ends, owner = 0, 0, ''
local kind = redis.call('TYPE', KEYS[1]).ok
if kind ~= 'none' then
  local record = kind == 'string' and redis.call('GET', KEYS[1]) or ''
  token, ends, owner = string.match(record, '^kwlock1:(%d+):(%d+):(%x*)$')
  -- From 2^53 on, adding 1 to a Lua number may leave it as it was.
  if not token or tonumber(token) >= 2 ^ 53 - 1 then return {'foreign', '0'} end
  token, ends = tonumber(token), tonumber(ends)
end

local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
if ends <= now then owner = '' end
local fresh = math.max(now, token + 1, floor + 1)

local granting = step == 'acquire' and owner ~= me

local function answer(verdict)
  return {verdict, string.format('%.0f', token)}
end

local function save(verdict)
  local ttl = math.max(ends - now, 0) / 1000 + retention
  local record = string.format('kwlock1:%.0f:%.0f:%s', token, ends, owner)
  ttl = string.format('%.0f', ttl)
  if not redis.pcall('SET', KEYS[1], record, 'PX', ttl).ok then
    -- A full server takes PEXPIRE, and Redis refuses no more writes to a script that has made one.
    -- Only a new grant has to wait for memory.
    if not granting then redis.pcall('PEXPIRE', KEYS[1], ttl) end
    redis.call('SET', KEYS[1], record, 'PX', ttl)
  end
  return answer(verdict)
end

if owner == me then
  if step == 'release' or step == 'withdraw' then ends, owner = 0, '' else ends = now + lease end
  return save('yours')
end
-- A request takes the lock only while the token is the one that its sender saw. Spending that
-- token therefore voids a request that is still on its way.
if step == 'withdraw' and token == seen then
  token = fresh
  return save('other')
end
if step ~= 'acquire' or owner ~= '' then return answer('other') end
if token ~= seen then return answer('free') end
token, ends, owner = fresh, now + lease, me
return save('yours')

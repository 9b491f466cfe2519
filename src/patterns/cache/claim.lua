-- Returns {verdict, entry}. Unless the entry may stay, it is emptied under a new stamp, which
-- voids every fill that is under way.
local purpose, floor, known, lease = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local none = string.rep('0', 20)

local kind = redis.call('TYPE', KEYS[1]).ok
if kind ~= 'none' and kind ~= 'string' then return {'foreign', ''} end
local head = redis.call('GETRANGE', KEYS[1], 0, 41) or ''
local stamp, version = string.match(head, '^kw1:(%d+):(%d+):$')

if stamp and #stamp == 16 and #version == 20 then
  -- Versions stay text of one width, because a Lua number is exact only up to 2^53.
  if version >= known then
    if purpose == 'load' and stamp >= floor then return {'kept', redis.call('GET', KEYS[1])} end
    if purpose == 'put' and known ~= none then return {'kept', head} end
    known = version
  end
  if stamp > floor then floor = stamp end
  if known ~= none then lease = math.max(lease, redis.call('PTTL', KEYS[1])) end
elseif kind == 'string' then
  -- A later release's entry has to go when its row changes, but is otherwise left alone.
  local format = tonumber(string.match(head, '^kw(%d+):') or 0)
  if format < 2 or purpose == 'load' then return {'foreign', ''} end
end

local time = redis.call('TIME')
stamp = math.max(time[1] * 1000000 + time[2], floor + 1)
head = string.format('kw1:%016.0f:%s:', stamp, known)
local set = {'SET', KEYS[1], head, 'PX', string.format('%.0f', lease)}
if redis.pcall(unpack(set)).ok then return {'emptied', head} end

-- A full server still takes DEL, and a missing entry voids every fill as well. If DEL is refused
-- too, SET is repeated so that the caller gets its reason.
local deleted = redis.pcall('DEL', KEYS[1])
if type(deleted) ~= 'number' then redis.call(unpack(set)) end
-- Redis refuses no more writes to a script that has made one. The empty entry is stored only if it
-- takes no more memory than the old one did, or has to record the version of a write.
if deleted == 1 or (purpose ~= 'load' and known ~= none) then redis.pcall(unpack(set)) end
return {'full', head}

-- Returns {verdict, entry}. Unless the entry may stay, it is emptied under a new stamp, which
-- voids every fill that is under way.
--
-- An empty entry with an even stamp has been invalidated: its row is of a version that nobody has
-- told. No put can prove that it is as new, so the stamps stay even until a load fills the entry.
local purpose, floor, known, lease = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local none = string.rep('0', 20)

local kind = redis.call('TYPE', KEYS[1]).ok
if kind ~= 'none' and kind ~= 'string' then return {'foreign', ''} end
local start = redis.call('GETRANGE', KEYS[1], 0, 42) or ''
local head = string.sub(start, 1, 42)
local stamp, version = string.match(head, '^kw1:(%d+):(%d+):$')
-- If the caller's last write has been lost, that write's stamp counts.
local invalidated = tonumber(floor) > 0 and floor % 2 == 0

if stamp and #stamp == 16 and #version == 20 then
  -- Versions stay text of one width, because a Lua number is exact only up to 2^53.
  if version >= known then
    if purpose == 'load' and stamp >= floor then return {'kept', redis.call('GET', KEYS[1])} end
    if purpose == 'put' and known ~= none then return {'kept', head} end
    known = version
  end
  if stamp >= floor then floor, invalidated = stamp, stamp % 2 == 0 and start == head end
  if known ~= none then lease = math.max(lease, redis.call('PTTL', KEYS[1])) end
elseif kind == 'string' then
  -- A later release's entry has to go when its row changes, but is otherwise left alone.
  local format = tonumber(string.match(head, '^kw(%d+):') or 0)
  if format < 2 or purpose == 'load' then return {'foreign', ''} end
end

local time = redis.call('TIME')
stamp = math.max(time[1] * 1000000 + time[2], floor + 1)
if (stamp % 2 == 0) ~= (invalidated or purpose == 'invalidate') then stamp = stamp + 1 end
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

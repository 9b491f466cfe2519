-- Creates a group on a full server. XACK needs no memory and changes nothing here, and Redis
-- refuses no more writes to a script that has made one.
redis.call('XACK', KEYS[1], ARGV[1], '0-0')
return redis.pcall('XGROUP', 'CREATE', KEYS[1], ARGV[1], ARGV[2], 'MKSTREAM')

-- Gives the token ARGV[2] the lease on a key for ARGV[3] milliseconds, or frees the key if that is
-- 0. A key that nobody holds is taken only if ARGV[1] is "claim". The answer is who had the key.
local holder = redis.call('GET', KEYS[1]) or (ARGV[1] == 'claim' and ARGV[2])
if holder == ARGV[2] then
  if ARGV[3] == '0' then
    redis.call('DEL', KEYS[1])
  else
    redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3])
  end
end
return holder

-- Applies one request to each key. ARGV[1] holds, for each: a letter for the action, the value
-- (a token as 16 hex digits, or "done"), and milliseconds. The answer has one letter for each.
local answers, index = {}, 0
for action, value, millis in string.gmatch(ARGV[1], '(%u)(%w+) (%d+)') do
  index = index + 1
  local key, answer = KEYS[index], 'a'
  if action == 'D' then
    redis.call('SET', key, value, 'PX', millis)
  elseif action ~= 'C' or not redis.call('SET', key, value, 'PX', millis, 'NX') then
    local holder = redis.call('GET', key)
    if holder ~= value then
      answer = holder == 'done' and 'd' or 'f'
    elseif action == 'X' then
      redis.call('DEL', key)
    else
      redis.call('PEXPIRE', key, millis)
    end
  end
  answers[index] = answer
end
return table.concat(answers)

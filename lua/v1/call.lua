-- Runs one command, only while the owner holds the lock. NOT safe to run twice.
--
-- KEYS   on a cluster, the command's keys follow the lock's
-- ARGV   owner, the command's words
-- Reply  {"done", its reply}, {"error", Redis's message} or {"lost"}

if not fence_of(read_lock(), ARGV[1]) then
  return { 'lost' }
end
local reply = redis.pcall(unpack(ARGV, 2))
if type(reply) == 'table' and reply.err then
  return { 'error', reply.err }
end
return { 'done', reply }

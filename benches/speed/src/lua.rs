//! What one would write in Lua instead of loading the module, with as few calls as will do.

use testkit::Client;

/// An entry is a hash: `value`, and while someone loads it, `owner` and `until`.
/// Arguments: now, the lease's end, an owner. Replies with the value, 1 (load it) or 0 (busy).
pub const LEASE_READ: &str = "
local entry = redis.call('HMGET', KEYS[1], 'value', 'until')
if not entry[2] then
  if entry[1] then return entry[1] end
elseif tonumber(entry[2]) > tonumber(ARGV[1]) then
  return entry[1] or 0
end
redis.call('HSET', KEYS[1], 'until', ARGV[2], 'owner', ARGV[3])
redis.call('PEXPIREAT', KEYS[1], ARGV[2], 'NX')
return 1";

/// Arguments: the owner, the value, its lifetime in seconds.
pub const LEASE_FILL: &str = "
if redis.call('HGET', KEYS[1], 'owner') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'value', ARGV[2])
redis.call('HDEL', KEYS[1], 'until', 'owner')
return redis.call('EXPIRE', KEYS[1], ARGV[3])";

/// Argument: the owner.
pub const UNLOCK: &str = "
if redis.call('GET', KEYS[1]) == ARGV[1] then return redis.call('DEL', KEYS[1]) end
return 0";

/// Loads a script, and gives the start of the command that calls it on one key.
pub fn load(client: &mut Client, script: &str) -> String {
    format!("EVALSHA {} 1", client.text(["SCRIPT", "LOAD", script]))
}

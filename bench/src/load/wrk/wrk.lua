-- The one script that wrk runs against every server, so that it costs each of them the same.
-- mod.rs passes it, in this order:
--   a file of whole HTTP requests, each ended by NUL, with a run of "?" where the key goes;
--   the series of keys, and how many of them to draw from (0 for a new key every time);
--   the ports, one for each thread, with commas between;
--   and then each piece of text that a right reply holds.

---@type table[]
local threads = {}
---@type string[][], string[]
local templates, expected = {}, {}
---@type integer, integer, integer
local series, key_count, sent = 0, 0, 0

---@param thread table
function setup(thread)
  thread:set("thread_index", #threads)
  table.insert(threads, thread)
end

---@param args string[]
function init(args)
  local file = assert(io.open(args[1], "rb"))
  for template in file:read("*a"):gmatch("%Z+") do
    local pieces = {}
    for piece in (template:gsub(string.rep("%?", 16), "\0") .. "\0"):gmatch("(%Z*)%z") do
      table.insert(pieces, piece)
    end
    table.insert(templates, pieces)
  end
  file:close()

  series, key_count = tonumber(args[2]), tonumber(args[3])
  if key_count == 0 then
    series = series + thread_index
  end
  math.randomseed(thread_index + 1)

  local ports = {}
  for port in args[4]:gmatch("%d+") do
    table.insert(ports, port)
  end
  wrk.thread.addr = wrk.lookup(wrk.host, ports[thread_index + 1])[1]

  expected = { unpack(args, 5) }
  wrong_replies = 0
end

---@return string
function request()
  sent = sent + 1
  local number = key_count == 0 and sent or math.random(key_count) - 1
  -- The same as `key` in workload.rs.
  local key = string.format("%08x%08x", number * 1664525 % 2 ^ 32, series)
  return table.concat(templates[sent % #templates + 1], key)
end

---@param status integer
---@param body string
function response(status, _, body)
  local is_right = status == 200
  for index = 1, #expected do
    is_right = is_right and body:find(expected[index], 1, true)
  end
  if not is_right then
    wrong_replies = wrong_replies + 1
  end
end

---@param summary table
---@param latency table
function done(summary, latency)
  local wrong = 0
  for _, thread in ipairs(threads) do
    wrong = wrong + thread:get("wrong_replies")
  end
  local errors = summary.errors
  print(string.format(
    '{"replies":%d,"wrong":%d,"failed":%d,"elapsed_us":%d,"p50_us":%d,"p99_us":%d,"cpu_us":%d}',
    summary.requests,
    wrong,
    errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration,
    latency:percentile(50),
    latency:percentile(99),
    os.clock() * 1e6
  ))
end

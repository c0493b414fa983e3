-- Makes wrk send an exact number of POSTs, and fail at the first wrong answer.
-- Arguments: requests, body, and the texts that every answer must contain.
-- Prints the microseconds that each answer took, which holds for one connection only.

local ffi = require("ffi")
ffi.cdef([[
  typedef struct { long seconds, nanoseconds; } timespec;
  int clock_gettime(int clock, timespec *now);
]])
local CLOCK_MONOTONIC, NEVER = 1, 86400 * 1000
local clock = ffi.new("timespec")
local total, sent, message, expected, sent_at
local latencies = {}

local function microseconds()
  ffi.C.clock_gettime(CLOCK_MONOTONIC, clock)
  return tonumber(clock.seconds) * 1e6 + tonumber(clock.nanoseconds) / 1e3
end

function init(args)
  total, sent = tonumber(args[1]), 0
  message = wrk.format("POST", nil, nil, args[2])
  expected = { unpack(args, 3) }
end

function delay()
  sent = sent + 1
  return sent <= total and 0 or NEVER
end

function request()
  sent_at = microseconds()
  return message
end

function response(status, _, body)
  latencies[#latencies + 1] = microseconds() - sent_at
  for _, text in ipairs(expected) do
    if status ~= 200 or not body:find(text, 1, true) then
      io.stderr:write(("wanted 200 with %s, got %d %s\n"):format(text, status, body))
      os.exit(1)
    end
  end
  if #latencies == total then
    print("latencies " .. table.concat(latencies, " "))
    os.exit(0)
  end
end

function done()
  io.stderr:write("the server did not answer every request in time\n")
  os.exit(1)
end

"""What one program may use."""

_MIB = 1024 * 1024

CPU_SECONDS = 5.0
# From when it is executed or resumed, until it ends or waits.
RUNNING_SECONDS = 900.0
MEMORY_BYTES = 128 * _MIB
CALLS = 1000
CALLS_AT_ONCE = 32
# As JSON: of all its calls' answers, of all their arguments, and of its own data.
ANSWER_BYTES = 32 * _MIB
ARGUMENT_BYTES = 64 * _MIB
DATA_BYTES = 8 * _MIB
PRINTED_CHARACTERS = 10_000

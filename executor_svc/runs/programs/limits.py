"""What one program may use."""

_MIB = 1024 * 1024

CPU_SECONDS = 5.0
# Of the executor's own CPU, to take values in and out of the sandbox.
TRANSFER_SECONDS = 3.0
# From when it is executed or resumed, until it ends or waits.
RUNNING_SECONDS = 900.0
# After this long it gives its worker to a program that waits for one, and is replayed later.
TURN_SECONDS = 5.0
MEMORY_BYTES = 128 * _MIB
CALLS = 1000
CALLS_AT_ONCE = 32
# As JSON: of all its calls' answers, of all their arguments, and of its own data.
ANSWER_BYTES = 32 * _MIB
ARGUMENT_BYTES = 64 * _MIB
DATA_BYTES = 8 * _MIB
# Of what it prints: how much is kept, and how much stops it.
PRINTED_CHARACTERS = 10_000
MOST_PRINTED_CHARACTERS = 32_000_000

"""The sizes of a call's arguments, as JSON text, and of what a model gets of its result."""

# Enough for a file of 25 MiB in Base64, even with line breaks.
MAX_ARGUMENT_BYTES = 36 * 1024 * 1024
# Larger ones are uploads, which wait for room in the executor's memory.
SMALL_ARGUMENT_BYTES = 1024 * 1024
TOO_LARGE = f"over {MAX_ARGUMENT_BYTES >> 20} MiB of JSON, which holds a file of up to 26 MiB"

DEFAULT_MODEL_BYTES = 50_000
# The least leaves room for an error, its advice and a little data.
LEAST_MODEL_BYTES, MOST_MODEL_BYTES = 4000, 64 * 1024 * 1024
MAX_SELECT_CHARACTERS = 2000

LONGEST_DEFERRAL = 7 * 86400.0

"""Exit statuses. Those from 65 to 76 are numbered as in sysexits.h."""

OK = 0
NEGATIVE = 1  # nothing was released, or a risk was found
USAGE = 2
INCOMPATIBLE = 65
UNAVAILABLE = 69
SYSTEM_ERROR = 71
BUSY = 75
LOST = 76
NOT_EXECUTABLE = 126
NOT_FOUND = 127
BROKEN_PIPE = 141


def of_signal(number: int) -> int:
    return 128 + number

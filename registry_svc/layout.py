"""Where things are in etcd.

    /reach/format                                        the format of all that follows
    /reach/v1/head                                       the number of the last committed change
    /reach/v1/stage                                      a leased lock, while a change is staged
    /reach/v1/log/WORKSPACE/ENV/KIND/NAME/CHANGE         a resource as one change wrote it
    /reach/v1/live/WORKSPACE/ENV/KIND/NAME               a record under a lease

A key in the log counts once `head` has reached its change, so one write commits any number of them.
"""

FORMAT = 1
FORMAT_KEY = "/reach/format"
ROOT = f"/reach/v{FORMAT}/"
HEAD = ROOT + "head"
STAGE = ROOT + "stage"
LOG = ROOT + "log/"
LIVE = ROOT + "live/"


def log_key(key: str, change: int) -> str:
    return f"{LOG}{key}/{change:012d}"


def parse_log_key(text: str) -> tuple[str, int]:
    key, _, change = text.removeprefix(LOG).rpartition("/")
    return key, int(change)

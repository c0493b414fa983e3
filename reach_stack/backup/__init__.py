"""The catalogue and the records, to one file and back."""

from reach_stack.backup.restoring import restore
from reach_stack.backup.taking import back_up

__all__ = ["back_up", "restore"]

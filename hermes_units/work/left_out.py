"""Why something that a run wrote is not in its snapshot, or not in its patch."""

from hermes_units.core.worded import Worded


class LeftOut(Worded):
    IGNORED = "ignored", "ignored by git"
    CACHE = "cache", "a tool can make it again"
    EMPTY = "empty", "an empty directory"
    SPECIAL = "special", "not a regular file"
    UNREADABLE = "unreadable", "unreadable"
    NESTED = "nested", "a repository of its own"
    DANGLING = "dangling", "a pointer to a commit that only the worktree has"
    SET_ASIDE = "set-aside", "in a stash or on another branch"
    UNDONE = "undone", "changed in git's index, but not on the disk"
    UNFILTERED = "unfiltered", "git cannot add it"
    REFUSED = "refused", "git does not accept its name, or it came too late"
    STRAY_LINK = "stray-link", "a link to your checkout or to a folder outside"
    OVER_100_MIB = "over-100-mib", "over 100 MiB"
    OVER_16_MIB = "over-16-mib", "over 16 MiB"
    NO_ROOM = "no-room", "no room within 64 MiB"
    BLOCKED = "blocked", "takes the place of a path that is left out"
    UNKNOWN = "unknown", "perhaps files that git ignores, since not all could be looked at"

"""Recognise a Hermes command line and read its options."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

PROFILE_NAME = r"[a-z0-9][a-z0-9_-]{0,63}"

# Programs that run their arguments on this host as this account, with the options of theirs that take a word.
# sudo, ssh and docker are absent: the Hermes behind them has a home that we cannot work out.
_UV = "--project --directory --with --from --python -p --extra --group --package --env-file"
_PREFIXES = {
    "env": "-u --unset -C --chdir",
    "uv": _UV,
    "uvx": _UV,
    "pipx": "--spec --python",
    "poetry": "-C --directory -P --project",
    "pdm": "-p --project",
    "pipenv": "",
    "nice": "",
    "ionice": "-c --class",
    "chrt": "",
    "taskset": "",
    "nohup": "",
    "setsid": "",
    "stdbuf": "-i -o -e",
    "time": "-f --format -o --output",
    "timeout": "-s --signal",
    "python": "-X -W",
}
_SHORT = {
    "-c": "--continue",
    "-h": "--help",
    "-m": "--model",
    "-p": "--profile",
    "-q": "--query",
    "-Q": "--quiet",
    "-r": "--resume",
    "-s": "--skills",
    "-t": "--toolsets",
    "-v": "--verbose",
    "-V": "--version",
    "-w": "--worktree",
}
_WITH_VALUE = (
    *("-z", "--oneshot", "--query", "--query-file", "--image", "--profile", "--resume", "--source", "--format", "--in"),
    *("--model", "--provider", "--reasoning", "--skills", "--toolsets", "--max-turns", "--run-budget", "--usage-file"),
)
_KNOWN = (*_WITH_VALUE, *_SHORT.values(), "--accept-hooks", "--safe-mode", "--yolo", "--tui", "--ignore-user-config")


class Option(NamedTuple):
    name: str  # The long form, where we know it.
    typed: str
    value: str | None
    in_chat: bool  # After the word `chat`.
    position: tuple[int, int]  # Its word in argv, and how much of that word belongs to earlier options, as in -Qq.
    detached: bool = False  # The value is a word of its own.


class Invocation(NamedTuple):
    launcher: list[str]  # The words up to and including Hermes itself.
    subcommand: str | None
    options: list[Option]
    operands: list[str]  # The words after the subcommand that are no options.

    def has(self, name: str) -> bool:
        return any(option.name == name for option in self.options)

    def value(self, *names: str) -> str | None:
        return next((option.value for option in reversed(self.options) if option.name in names), None)

    @property
    def query(self) -> str | None:
        return self.value("--query", "-z")

    @property
    def profile(self) -> str | None:
        """Hermes takes the first -p, and only if it could be a profile's name."""
        first = next((option for option in self.options if option.name == "--profile"), None)
        if first is None or not first.value or (first.detached and not re.fullmatch(PROFILE_NAME, first.value)):
            return None
        return first.value

    @property
    def is_turn(self) -> bool:
        runs_an_agent = self.subcommand in (None, "chat") or self.is_cron_run
        return runs_an_agent and not self.has("--help") and not self.has("--version")

    @property
    def is_cron_run(self) -> bool:
        return self.subcommand == "cron" and self.operands[:1] == ["run"]

    def environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """What Hermes inherits once any `env` in front of it has had its say."""
        result = dict(env)
        inside = False
        words = iter(self.launcher)
        for word in words:
            if _program(word) in _PREFIXES and "=" not in word:
                inside = _program(word) == "env"
            elif not inside:
                continue
            elif word in ("-", "-i", "--ignore-environment"):
                result.clear()
            elif word.startswith(("-u", "--unset")):
                result.pop(re.sub("^(-u|--unset=?)", "", word) or next(words), None)
            elif "=" in word and not word.startswith("-"):
                name, _, result[name] = word.partition("=")
        return result


def _program(word: str) -> str:
    return re.sub(r"^python[0-9.]*$", "python", os.path.basename(word))


def _starts_hermes(script: Sequence[str]) -> bool:
    """An installation from git starts Hermes as `python -I -c SCRIPT`."""
    return any(re.search(r"(?m)^from hermes_cli\.main import main$", text) for text in script)


def _launcher_length(argv: Sequence[str]) -> int | None:
    valued: list[str] | None = None
    words = enumerate(argv, 1)
    for length, word in words:
        if valued is not None and word in valued:
            next(words, None)
        elif valued is not None and re.match(r"-(?!c$)|[0-9]|\w+=|(run|tool)$", word):
            continue
        elif _program(word) == "hermes" or (word == "hermes_cli.main" and argv[length - 2] == "-m"):
            return length
        elif word == "-c" and valued is not None and _starts_hermes(argv[length : length + 1]):
            return length + 1
        elif _program(word) in _PREFIXES:
            valued = _PREFIXES[_program(word)].split()
        elif word != "-c" or _program(argv[length - 2]) != "taskset":
            return None
    return None


def _long_name(typed: str, in_chat: bool) -> str:
    """Undo the short forms and the abbreviations that argparse allows."""
    name = _SHORT.get(typed, typed)
    if (
        name not in _KNOWN
        and len(matches := {known for known in _KNOWN if known.startswith(name)} - {"--profile"}) == 1
    ):
        name = matches.pop()
    return "-z" if name == "--oneshot" and not in_chat else name


def parse(argv: Sequence[str]) -> Invocation | None:
    """None unless the command is Hermes itself, with any subcommand."""
    length = _launcher_length(argv)
    if length is None:
        return None
    subcommand = None
    options: list[Option] = []
    operands: list[str] = []
    rest = list(reversed(argv[length:]))
    while rest and (word := rest.pop()) != "--":
        in_chat = subcommand == "chat"
        if not word.startswith("-") or word == "-":
            if subcommand is None:
                subcommand = word
            else:
                operands.append(word)
            continue
        typed, joined, tail = word.partition("=") if word.startswith("--") else (word[:2], word[2:], word[2:])
        name = _long_name(typed, in_chat)
        index = len(argv) - len(rest) - 1
        position = index, 0 if word == argv[index] else len(argv[index]) - len(word) + 1
        takes_value = name in _WITH_VALUE and name != "--oneshot"
        next_is_word = bool(rest) and not rest[-1].startswith("-")
        if joined and len(typed) == 2 and not takes_value and name != "--continue":
            if name in _KNOWN:
                rest.append("-" + tail)  # A cluster such as -Qq.
            options.append(Option(name, typed, None, in_chat, position))
        elif joined:
            value = tail.removeprefix("=") if len(typed) == 2 else tail
            options.append(Option(name, typed, value, in_chat, position))
        elif (takes_value and rest) or (name == "--continue" and next_is_word and rest[-1] != "chat"):
            options.append(Option(name, typed, rest.pop(), in_chat, position, detached=True))
        else:
            if name not in _KNOWN and subcommand is None and next_is_word and rest[-2:-1] == ["chat"]:
                rest.pop()  # The value of an option newer than this table.
            options.append(Option(name, typed, None, in_chat, position))
    return Invocation(list(argv[:length]), subcommand, options, operands)


def parse_turn(argv: Sequence[str]) -> Invocation | None:
    """None unless the command is Hermes running an agent turn."""
    invocation = parse(argv)
    return invocation if invocation and invocation.is_turn else None


def without_options(argv: Sequence[str], names: Collection[str]) -> list[str]:
    """A Hermes command line without these options and their values."""
    words, invocation = list(argv), parse(argv)
    assert invocation is not None
    for option in reversed(invocation.options):
        if option.name in names:
            index, kept = option.position
            words[index : index + 1 + option.detached] = [words[index][:kept]] if kept else []
    return words


def with_options(argv: Sequence[str], options: Sequence[str]) -> list[str]:
    """A Hermes command line with these options after its own."""
    length = _launcher_length(argv) or 0
    end = argv.index("--", length) if "--" in argv[length:] else len(argv)
    return [*argv[:end], *options, *argv[end:]]


def is_hermes(argv: Sequence[str]) -> bool:
    return parse_turn(argv) is not None


def query_of(argv: Sequence[str]) -> str | None:
    """The brief's text, if it is in argv."""
    invocation = parse_turn(argv)
    if invocation is None:
        return None
    if invocation.query is None and invocation.profile is None:
        return invocation.value("--profile")  # A brief given to -p by mistake is still a brief.
    return invocation.query

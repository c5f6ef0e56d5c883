"""Finds the command among the arguments, or says which one was probably meant."""

from typing import Any

import click

from . import exits
from .text import discard_output

_OTHER_WORDS = {
    "force-release": "unlock release free delete del rm remove kill break clear reset force steal",
    "list": "status ls ps locks keys all held",
    "inspect": "show get info describe who holder holders waiters queue",
    "history": "log logs events audit",
    "watch": "top monitor tail",
    "run": "lock acquire exec flock take",
    "doctor": "check health ping diagnose test",
    "--help": "help",
    "--version": "version",
}
_MEANT = {word: command for command, words in _OTHER_WORDS.items() for word in words.split()}


class Commands(click.Group):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Options before the command are moved behind it."""
        at = self._place_of_command(args)
        if at < len(args) and args[at] != "--" and "--version" not in args[:at]:
            args = [args[at], *args[:at], *args[at + 1 :]]
        elif set(ctx.help_option_names) & set(args[:at]):
            args = ["--help"]
        elif args and not (ctx.resilient_parsing or {"--version", "--"} & set(args)):
            raise click.UsageError("the command is missing; see redislock --help")
        return super().parse_args(ctx, args)

    def _place_of_command(self, args: list[str]) -> int:
        options = [each for command in self.commands.values() for each in command.params]
        takes_value = {
            name: not each.is_flag for each in options if isinstance(each, click.Option) for name in each.opts
        }
        at = 0
        while at < len(args) and args[at].startswith("-") and args[at] not in ("-", "--"):
            word, at = args[at], at + 1
            if not word.startswith("--"):  # in -nw5 the value is attached, and in -nw 5 it follows
                valued = [i for i, letter in enumerate(word) if takes_value.get(f"-{letter}")]
                at += valued[:1] == [len(word) - 1]
            elif word in takes_value:
                at += takes_value[word]
            elif "=" not in word:  # a misspelled option, which the command will name
                at += at + 1 < len(args) and args[at] not in self.commands and args[at + 1] in self.commands
        return at

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] in self.commands or ctx.resilient_parsing:
            return super().resolve_command(ctx, args)
        from difflib import get_close_matches

        meant = {name: name for name in self.commands} | _MEANT
        close = get_close_matches(args[0].lower()[:50], meant, 1, 0.7)
        advice = f"Did you mean {meant[close[0]]!r}?" if close else "See redislock --help."
        raise click.UsageError(f"No such command {args[0]!r}. {advice}")

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            # `| head` has seen enough; click would exit 1, which has another meaning here.
            discard_output()
            return exits.BROKEN_PIPE

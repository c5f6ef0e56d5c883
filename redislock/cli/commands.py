"""The commands and their options. Each returns its exit status."""

import os
from typing import Any

import click

from . import exits
from .group import Commands
from .options import Deployment, duration_option, json_option, quorum_option, with_deployment
from .text import complain


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="redislock")
def redislock() -> None:
    """See, free and take distributed locks on Redis.

    The server is --url, else $REDISLOCK_URL, else $REDIS_URL. Options may come before or after the
    command. A DURATION is like 30, 500ms, 5min, 1h30m or 2d.
    """


@redislock.command("list")
@click.argument("pattern", default="*")
@with_deployment
@quorum_option
@json_option
def list_locks(deployment: Deployment, pattern: str, as_json: bool) -> None:
    """List the held locks whose names match a glob."""
    from . import misses, views

    with deployment.client() as client:
        text = None
        for text in (views.json_lines if as_json else views.table)(client.list(pattern)):
            click.echo(text)
        if text is None:
            complain("no lock is held" if pattern == "*" else "no held lock matches")
            misses.explain(client, pattern, is_pattern=True)


@redislock.command()
@click.argument("name")
@with_deployment
@quorum_option
@json_option
def inspect(deployment: Deployment, name: str, as_json: bool) -> None:
    """Show who holds a lock and who waits for it."""
    from . import misses, views

    with deployment.client() as client:
        info = views.look_up(client, name)
        click.echo(views.to_json(info) if as_json else views.details(info))
        if not (info.holders or info.waiters):
            misses.explain(client, name, is_pattern=False)


@redislock.command(short_help="Show force-releases, losses, deadlocks and the like.")
@click.argument("pattern", default="*")
@duration_option("--since", help="Look back this far.  [default: the week that is kept]")
@with_deployment
@quorum_option
@json_option
def history(deployment: Deployment, pattern: str, since: float | None, as_json: bool) -> None:
    """Show force-releases, losses, takeovers, deadlocks and long waits, oldest first."""
    from .history import history

    with deployment.client() as client:
        history(client, pattern, since, as_json)


@redislock.command("force-release")
@click.argument("name", required=False)
@click.option("--pattern", metavar="GLOB", help="Every lock that matches, in place of NAME.")
@click.option("--token", help="Only the holder with this token.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask. Required without a terminal.")
@click.option("--dry-run", is_flag=True, help="Show the holders and free nothing.")
@with_deployment
@quorum_option
@json_option
def force_release(deployment: Deployment, **options: Any) -> int:
    """Take a lock from its holders.

    Shows the holders, asks, and frees only those. They are told, and the next waiter gets the lock.
    Exits 1 if nothing was freed.
    """
    from .force_release import force_release

    return force_release(deployment, **options)


@redislock.command(short_help="Show a queue's jobs; retry or drop the dead ones.")
@click.argument("name")
@click.option("--retry", multiple=True, metavar="ID|all", help="Make a dead job due again.")
@click.option("--drop", multiple=True, metavar="ID|all", help="Delete a dead job.")
@click.option("-y", "--yes", is_flag=True, help="Do not ask before --drop all.")
@click.option(
    "--limit", type=click.IntRange(0, 10**6), default=20, metavar="N", help="Show N dead jobs.  [default: 20]"
)
@with_deployment
@json_option
def jobs(
    deployment: Deployment,
    name: str,
    retry: tuple[str, ...],
    drop: tuple[str, ...],
    yes: bool,
    limit: int,
    as_json: bool,
) -> int:
    """Show a queue's waiting, running and dead jobs, or retry or drop dead ones.

    Exits 1 if a job could not be retried or dropped.
    """
    from .jobs import change, show

    if retry and drop:
        raise click.UsageError("give --retry or --drop, not both")
    with deployment.client() as client:
        if retry or drop:
            return change(client, name, retry or drop, bool(drop), yes, as_json)
        return show(client, name, limit, as_json)


class _TakesCommand(click.Command):
    """Everything after `--` is another program's, and nothing before it: `grep -n` must keep its -n."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        command = args[end + 1 :]
        if not (command or ctx.resilient_parsing or set(args) & set(ctx.help_option_names)):
            raise click.UsageError("put the command after two dashes: redislock run NAME -- COMMAND...")
        rest = super().parse_args(ctx, args[:end])
        ctx.params["command"] = command
        return rest

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "-- COMMAND..."]


@redislock.command(cls=_TakesCommand)
@click.argument("name")
@click.option("-n", "--nonblock", is_flag=True, help="Do not wait if the lock is busy.")
@duration_option("-w", "--wait", "--timeout", help="Wait at most this long.  [default: for ever]")
@click.option("-s", "--shared", is_flag=True, help="Share the lock with other readers.")
@click.option("--limit", type=int, metavar="N", help="Take one of N permits.")
@click.option(
    "-E",
    "--conflict-exit-code",
    type=click.IntRange(0, 255),
    default=exits.BUSY,
    metavar="N",
    show_default=True,
    help="The status when the lock is busy.",
)
@duration_option("--ttl", help="How long the lock outlives a crash.  [default: 30s]")
@duration_option("--min-hold", help="Keep the lock taken at least this long.")
@duration_option("--max-hold", help="End the command before it has run this long.")
@duration_option("--takeover", help="Replace a holder whose connection has been gone this long.")
@click.option("--label", help="Shown beside this holder.  [default: the program's name]")
@duration_option("--restart-grace", help="No grant for this long after Redis starts.  [default: 2s]")
@click.option("--allow-eviction", is_flag=True, help="Run even if Redis may have evicted the lock.")
@with_deployment
def run(deployment: Deployment, nonblock: bool, wait: float | None, **options: Any) -> int:
    """Run a command while holding a lock.

    Exits with the command's status, or 75 if the lock is busy, 76 if it was lost, 69 if Redis is
    unreachable. If the lock cannot be renewed, the command's process group gets TERM and then KILL
    before the lease ends.
    """
    if nonblock and wait is not None:
        raise click.UsageError("give -n or -w, not both")
    if options["shared"] and options["limit"] is not None:
        raise click.UsageError("give -s or --limit, not both")
    if os.name != "posix":
        raise click.UsageError("run needs process groups and signals, which this system lacks")
    from .run import run

    return run(deployment, timeout=0 if nonblock else wait, **options)


@redislock.command()
@click.argument("pattern", default="*")
@duration_option("--interval", default="1s", show_default=True, help="The pause between readings.")
@click.option("--count", type=click.IntRange(1), metavar="N", help="Stop after N readings.")
@with_deployment
@quorum_option
@json_option
def watch(deployment: Deployment, **options: Any) -> None:
    """Show a live table of locks, most contended first."""
    from . import misses
    from .watch import watch

    with deployment.client() as client:
        if next(client.list(options["pattern"]), None) is None:
            misses.explain(client, options["pattern"], is_pattern=True)
        watch(client, **options)


@redislock.command()
@duration_option("--ttl", default="30s", show_default=True, help="Your shortest ttl, to judge latency by.")
@with_deployment
@quorum_option
@json_option
def doctor(deployment: Deployment, ttl: float, as_json: bool) -> int:
    """Find what about the servers can cost a lock.

    Exits 1 on a risk. It takes and releases a lock named redislock-doctor:RANDOM on each primary.
    """
    from .doctor import doctor

    return doctor(deployment, ttl, as_json)


@redislock.command()
def demo() -> int:
    """See the lock at work on a throwaway server."""
    from .demo import demo

    return demo()


@redislock.command()
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]), metavar="SHELL")
def completion(shell: str) -> int:
    """Print the completion script for bash, zsh or fish.

    For example, in ~/.bashrc: eval "$(redislock completion bash)"
    """
    from click.shell_completion import shell_complete

    return shell_complete(redislock, {}, "redislock", "_REDISLOCK_COMPLETE", f"{shell}_source")

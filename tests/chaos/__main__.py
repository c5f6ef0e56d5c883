"""`make chaos`: runs the scenarios, prints the figures, and fails on any violation."""

import argparse
import math
import signal
import sys
from collections import Counter

from .faults import FAILOVERS
from .run import Plan, run
from .scenarios import SCENARIOS

EXAMPLES = 3


def parse(arguments):
    faults = sorted({fault.__name__ for scenario in SCENARIOS.values() for fault in scenario.deck})
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    option = parser.add_argument
    option("--seed", type=int, default=1, help="of the schedule and the workload")
    option("--scenario", nargs="+", choices=SCENARIOS, default=list(SCENARIOS), help="default: all")
    option("--fault", nargs="+", choices=faults, default=(), metavar="NAME", help=", ".join(faults))
    option("--duration", type=float, default=0, help="least seconds, over all scenarios")
    for count in ("grants", "faults", "failovers"):
        option(f"--min-{count}", type=int, default=0, help="over all scenarios")
    option("--time-limit", type=float, default=1800, help="seconds after which an unmet minimum is a failure")
    option("--think", type=float, default=0, help="seconds for which each actor rests between locks")
    option("--library", choices=("redislock", "redis-py"), default="redislock")
    option("--replicas", type=int, default=None, help='the client\'s setting, in place of "auto"')
    option("--verbose", action="store_true", help="print each fault as it starts")
    options = parser.parse_args(arguments)
    if options.library == "redis-py" and options.scenario != ["lone"]:
        parser.error("--library redis-py needs --scenario lone")
    plans = [
        Plan(name, only=options.fault, library=options.library)
        for name in SCENARIOS
        if name in options.scenario
    ]
    plans = [plan for plan in plans if plan.deck]
    if not plans:
        parser.error("none of these scenarios has any of these faults")
    if options.min_failovers and not any(map(fails_over, plans)):
        parser.error("--min-failovers needs the failovers of the sentinel or cluster scenario")
    return options, plans


def fails_over(plan):
    return any(fault in FAILOVERS for fault in plan.deck)


def share_out(options, plans, done):
    """Gives the next plan its part of what the outcomes so far have left to do."""
    plan, later = plans[len(done)], plans[len(done) :]
    plan.seed, plan.think = options.seed, options.think
    plan.replicas = "auto" if options.replicas is None else options.replicas
    plan.time_limit = options.time_limit - sum(each.seconds for each in done)
    plan.duration = (options.duration - sum(each.seconds for each in done)) / len(later)
    plan.faults = math.ceil((options.min_faults - sum(each.faults.total() for each in done)) / len(later))
    if fails_over(plan):
        left = options.min_failovers - sum(each.failovers for each in done)
        plan.failovers = math.ceil(left / sum(map(fails_over, later)))
    if len(later) == 1:
        plan.grants = options.min_grants - sum(each.grants.total() for each in done)
    return plan


def summarize(label, outcomes):
    violations = sum(len(found) for each in outcomes for found in each.verdict.violations.values())
    print(
        f"{label:<11}{sum(each.seconds for each in outcomes):>8.0f}"
        f"{sum(each.grants.total() for each in outcomes):>11,}"
        f"{sum(each.faults.total() for each in outcomes):>8}{sum(each.failovers for each in outcomes):>11}"
        f"{max(each.slowest_recovery for each in outcomes):>17.1f} s"
        f"{sum(each.verdict.excused.total() for each in outcomes):>9}{violations:>12,}",
        flush=True,
    )


def itemize(label, counters):
    total = sum(counters, Counter())
    print(f"{label}: {', '.join(f'{name} {count:,}' for name, count in sorted(total.items())) or 'none'}")


def main(arguments=None):
    options, plans = parse(arguments)
    print(f"seed {options.seed}")
    print("scenario    seconds     grants  faults  failovers   slowest recovery  excused  violations")
    done = []
    for _ in plans:
        plan = share_out(options, plans, done)
        done.append(run(plan, lambda line: options.verbose and print(line, flush=True)))
        summarize(plan.scenario, done[-1:])
    summarize("total", done)
    print()
    itemize("Grants", (each.grants for each in done))
    itemize("Faults", (each.faults for each in done))
    itemize("Seen", (each.figures for each in done))
    itemize("Excused (forced, or lost in a restart without data)", (each.verdict.excused for each in done))
    for plan, outcome in zip(plans, done, strict=True):
        for check, found in outcome.verdict.violations.items():
            print(f"\nFAILED in {plan.scenario}: {check} ({len(found):,}); the history is in {outcome.kept}")
            print(*(f"  {example}" for example in found[:EXAMPLES]), sep="\n")
    return int(any(outcome.verdict.violations for outcome in done))


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that servers and workers are stopped
    sys.exit(main())

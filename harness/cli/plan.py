"""`harness plan`."""

import argparse

from harness.api.budgeting import limited_jobs
from harness.api.planning import DEFAULT_BUDGET_JOBS, DEFAULT_LAYOUTS, PlanOptions, plan_jobs
from harness.cli.arguments import add_job_arguments
from harness.cli.describe import print_result
from harness.cli.describe_plan import print_scaling, print_search
from harness.cli.describe_plan_budget import print_budget
from harness.cli.describe_plan_sweep import print_side_by_side
from harness.cli.describe_suite_plan import print_suite_plan
from harness.cli.jobs import jobs_from, print_configs, swept_keys
from harness.cli.main import EXIT_BAD_INPUT
from harness.cli.output import note, print_json
from harness.config.overrides import key_of


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_job_arguments(parser)
    parser.add_argument("--search", action="store_true", help="rank the valid layouts that fit")
    counts = f"how many layouts --search gives ({DEFAULT_LAYOUTS}), or jobs a budget ({DEFAULT_BUDGET_JOBS})"
    parser.add_argument("--limit", metavar="N", type=int, help=counts)
    parser.add_argument("--calibrate", action="store_true", help="refine the projection from the store's GPU runs")


def execute(arguments: argparse.Namespace) -> int:
    options = PlanOptions(arguments.store, arguments.config_dir, arguments.search, arguments.limit, arguments.calibrate)
    jobs = None if arguments.cfg else limited_jobs(arguments.words, arguments.multirun, arguments.config_dir)
    jobs = jobs or jobs_from(arguments, arguments.words, here=False, searching=arguments.search and not arguments.cfg)
    if arguments.cfg:
        return print_configs(arguments, jobs)
    plans = plan_jobs(jobs, options, note)
    if arguments.json:
        print_json([plan.to_dict() for plan in plans] if arguments.multirun or jobs[0].suite else plans[0].to_dict())
    elif suite := jobs[0].suite:
        print_suite_plan(suite, plans)
    elif len(plans) > 1:
        swept = swept_keys(jobs)
        typed = ({key_of(word): word.partition("=")[2] for word in job.overrides} for job in jobs)
        print_side_by_side(plans, swept, [[values[key] for key in swept] for values in typed])
    else:
        print_result(plans[0])
        table = print_search if arguments.search else print_scaling
        (print_budget if "budget_jobs" in plans[0].metrics else table)(plans[0])
    return EXIT_BAD_INPUT if any(plan.error for plan in plans) else 0

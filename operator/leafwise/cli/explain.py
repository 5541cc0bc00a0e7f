"""``leafwise explain``: why a job waits, or why it runs where it does."""

from http import HTTPStatus

import click

from leafwise.cli.connection import connected, context_option, namespace_option, output_option
from leafwise.cli.viewing import accelerator_option, complete_workload, one_line_errors, show


@click.command("explain")
@click.argument("job", required=False, shell_complete=complete_workload)
@accelerator_option
@context_option
@namespace_option
@output_option
def command(
    job: str | None, accelerators: tuple[str, ...], context: str | None, namespace: str | None, output: str
) -> None:
    """Say why a job waits and what would start it, or why it runs where it does.

    JOB is a name, or KIND/NAME, such as trainingjob/pretrain, jobset/tune or deployment/chat. A pod
    stands for its job. Without JOB, it lists what waits: everywhere, or in the namespace given with -n.
    """
    from leafwise.cluster.errors import ApiError
    from leafwise.controllers.offline import read_cluster
    from leafwise.views.explain_text import explain_lines
    from leafwise.views.explanation import explanation
    from leafwise.views.lookup import find_workload_or_owner
    from leafwise.views.overview import summary
    from leafwise.views.own_namespace import account_of, as_the_operator_says, workloads_in
    from leafwise.views.report import Report
    from leafwise.views.waiting import waiting_lines, waiting_list

    with connected(context) as server, one_line_errors():
        own = namespace or server.default_namespace()
        try:
            report = Report(read_cluster(server.read_only(), accelerators))
        except ApiError as error:
            if error.status != HTTPStatus.FORBIDDEN:
                raise
            if job:
                found = as_the_operator_says(server, job, own, accelerators)
            else:
                found = waiting_list(map(account_of, workloads_in(server, own, accelerators).values()), own)
        else:
            if job:
                found = explanation(report, find_workload_or_owner(report.workloads, job, own))
            else:
                found = waiting_list(map(summary, report.workloads.values()), namespace)
    show(found, output, explain_lines if job else waiting_lines)

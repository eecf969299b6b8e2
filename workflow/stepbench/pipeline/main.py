"""Runs Snakemake for a stepbench command, and ends with the answer's exit status and, if asked, its JSON."""

import io
import sys
from contextlib import redirect_stderr

from msgspec.structs import replace

from stepbench.forwarding import terminal
from stepbench.pipeline.sweep import Sweep
from stepbench.pipeline.watch import STOPPING
from stepbench.records.answer import Answer, ExitStatus

_ABOUT_ITS_PROFILE = "for setting default command line arguments"


def main() -> None:
    terminal.take_over_reserved_stdout()
    try:
        has_succeeded = _run_snakemake()
    except KeyboardInterrupt:
        if not (Sweep.started and Sweep.started.was_interrupted):
            print(STOPPING, file=sys.stderr)
        answer = terminal.INTERRUPTED
    else:
        answer = _answer(has_succeeded)
    terminal.print_answer(answer)
    sys.exit(answer.exit_status)


def _run_snakemake() -> bool:
    from snakemake import cli

    said = io.StringIO()
    try:
        with redirect_stderr(said):
            parser, arguments = cli.parse_args(None)
    except Exception as error:
        cli.print_exception(error)
        return False
    finally:
        sys.stderr.writelines(
            line for line in said.getvalue().splitlines(keepends=True) if _ABOUT_ITS_PROFILE not in line
        )
    return bool(cli.args_to_api(arguments, parser))


def _answer(has_succeeded: bool) -> Answer:
    sweep = Sweep.started
    if sweep and sweep.was_interrupted and not has_succeeded:
        return terminal.INTERRUPTED
    if has_succeeded and not terminal.is_stdout_reserved():
        return Answer()
    if not (found := sweep and sweep.answer()):
        why = "the sweep has ended without a report; standard error says why"
        found = Answer(exit_status=ExitStatus.FAILED, problems=[why])
    return found if has_succeeded else replace(found, exit_status=found.exit_status or ExitStatus.FAILED)


if __name__ == "__main__":
    main()

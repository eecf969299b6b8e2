"""Which operator launched each kernel of a PyTorch trace."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from stepbench.readers.profiles.kineto_events import Event
from stepbench.records import Launched


def launched(operators: list[Event], launches: list[Event], kernels: list[Event]) -> list[Launched]:
    """Gives the time of each kernel under each operator and shape, longest first."""
    arguments = [kernel.arguments() for kernel in kernels]
    wanted = {each.correlation for each in arguments} - {None}
    calls = [(id_, launch) for launch in launches if (id_ := launch.arguments().correlation) in wanted]
    owners, times = _innermost(operators, calls), Counter[tuple[str, str, str]]()
    shapes: dict[int, str] = {}
    for kernel, said in zip(kernels, arguments, strict=True):
        if owner := owners.get(said.correlation):
            if id(owner) not in shapes:
                inputs = owner.arguments()
                shapes[id(owner)] = " ".join(
                    str(each) for each in inputs.dims or inputs.early_dims or [] if each
                )
            times[kernel.name, owner.name, shapes[id(owner)]] += round(1000 * kernel.dur)
    return [Launched(*key, total_ns) for key, total_ns in times.most_common()]


def _innermost(operators: list[Event], calls: Sequence[tuple[object, Event]]) -> dict[object, Event]:
    """Finds each call's innermost operator by time and thread, as `External id` may be missing or wrong."""
    waiting = defaultdict[int | str, list[Event]](list)
    for operator in sorted(operators, key=lambda each: (-each.ts, each.dur)):
        waiting[operator.tid].append(operator)
    running, owners = defaultdict[int | str, list[Event]](list), {}
    for correlation, call in sorted(calls, key=lambda each: each[1].ts):
        ahead, stack = waiting[call.tid], running[call.tid]
        while ahead and ahead[-1].ts <= call.ts:
            stack.append(ahead.pop())
        while stack and stack[-1].ts + stack[-1].dur < call.ts:
            stack.pop()
        if stack:
            owners[correlation] = stack[-1]
    return owners

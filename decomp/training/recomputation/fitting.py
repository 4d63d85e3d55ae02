"""Finding a graph whose working memory is within a limit."""

from bisect import bisect_left
from collections.abc import Mapping
from numbers import Real

from decomp.decomposition.decomposing import decompose
from decomp.language.tracing import expect_graph
from decomp.runtime.compiled import thread_count
from decomp.runtime.working_memory import checked_sizes, each_working_memory
from decomp.training.recomputation.ordering import freeing_first
from decomp.training.recomputation.rewriting import rewritten
from decomp.training.recomputation.schedules import Schedule
from decomp.training.recomputation.search import within_budget
from decomp.training.recomputation.tasks import steps_of
from primitives import Graph
from shape_infer import DecompError

#: Each budget is this share of the one before, down to about a thousandth of the first.
_BUDGET_RATIO, _BUDGET_COUNT = 0.98, 350


def fit_memory(graph: Graph, limit: float, *, sizes: Mapping[str, int]) -> Graph:
    """An equal graph that recomputes values, so that its native working memory at `sizes` is at most `limit` bytes.

    That holds for `compile` and `Trainer` on this machine's cores, and for the C export. Inputs and outputs do not
    count. If the limit cannot be met, the error gives the least that the search reaches.
    """
    expect_graph(graph)
    if not isinstance(limit, Real) or isinstance(limit, bool) or not limit >= 0:
        raise DecompError(f"limit should be a number of bytes, 0 or more, but is {limit!r}.")
    given = _Candidate(graph, checked_sizes(graph, sizes))
    if given.fits(limit):
        return graph
    candidates = _Candidates(given)
    best = candidates.within(limit) or candidates.smallest()
    if not best.fits(limit):
        raise DecompError(
            f"The limit is too low: at these sizes, the least working memory that recomputing reaches is {best.bytes} "
            "bytes. Allow that much, or use smaller sizes."
        )
    return best.graph


class _Candidate:
    """A graph, measured only as far as is needed."""

    def __init__(self, graph: Graph, sizes: Mapping[str, int]) -> None:
        self.graph, self.sizes = graph, sizes
        self._figures = each_working_memory(graph, sizes)
        #: The largest of the figures so far. There is one for each way to run the graph, and all have to fit.
        self.at_least = next(self._figures)

    def fits(self, limit: float) -> bool:
        while self.at_least <= limit and (figure := next(self._figures, None)) is not None:
            self.at_least = max(self.at_least, figure)
        return self.at_least <= limit

    @property
    def bytes(self) -> int:
        self.at_least = max([self.at_least, *self._figures])
        return self.at_least


class _Candidates:
    """A graph for each of a fixed series of budgets, made on demand.

    A schedule knows only which values are alive. The arena also has gaps, and the backend may fuse a new graph
    otherwise. So a budget is a guess, and only a measured graph is ever returned.
    """

    def __init__(self, given: _Candidate) -> None:
        self._given, self._graph = given, decompose(given.graph)
        steps, self._scratch = steps_of(self._graph, given.sizes, thread_count(None))
        self._first = min(Schedule(steps), Schedule(freeing_first(steps)), key=lambda schedule: schedule.peak)
        self._budgets = [self._first.peak * _BUDGET_RATIO**count for count in range(_BUDGET_COUNT)]
        self._schedules: dict[float, Schedule | None] = {}
        self._measured: dict[Schedule, _Candidate] = {}

    def within(self, limit: float) -> _Candidate | None:
        """The first that fits, from the budget that the limit suggests down."""
        ceiling = limit - self._scratch
        for budget in self._budgets:
            if budget <= ceiling:
                schedule = self._schedule(budget)
                if schedule is None:
                    return None
                candidate = self._candidate(schedule)
                if candidate.fits(limit):
                    return candidate
                ceiling = schedule.peak - (candidate.at_least - limit) / 2
        return None

    def smallest(self) -> _Candidate:
        """It does not depend on the limit, so the figure in an error can always be asked for."""
        met = bisect_left(self._budgets, True, key=lambda budget: self._schedule(budget) is None)
        lowest = self._candidate(self._schedule(self._budgets[met - 1]) or self._first)
        best = self._given if self._given.fits(lowest.bytes) else lowest
        while better := self.within(best.bytes - 1):
            best = better
        return best

    def _schedule(self, budget: float) -> Schedule | None:
        if budget not in self._schedules:
            self._schedules[budget] = within_budget(self._first, budget)
        return self._schedules[budget]

    def _candidate(self, schedule: Schedule) -> _Candidate:
        if schedule not in self._measured:
            self._measured[schedule] = _Candidate(rewritten(self._graph, schedule.steps), self._given.sizes)
        return self._measured[schedule]

"""`es.events`: the log itself."""

import builtins
import time
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from typing import TYPE_CHECKING, Unpack

from hermes_es.api.calls import Calls, Mode, procedure, query
from hermes_es.domain.errors import Invalid
from hermes_es.history import search
from hermes_es.history.reports import EventReport, event_reports
from hermes_es.history.search import Filters, Search
from hermes_es.store import log
from hermes_es.store.reader import Point, Reader
from hermes_es.store.rebuild import Progress

if TYPE_CHECKING:
    from hermes_es.history.verify import Verification

__all__ = ["EventReport", "Events"]
_FOLLOW_SECONDS = 0.1


class Events(Calls[Mode]):
    @query
    def head(self, db: Reader, *, at: Point = None) -> int:
        """The last position."""
        return db.at(at).position

    @procedure
    def rebuild(self, progress: Progress | None = None) -> int:
        """Rebuild every view from the log. Other processes go on working meanwhile."""
        return self._wiring.store.rebuild(progress)

    @procedure
    def verify(self, *, head: str | None = None, progress: Progress | None = None) -> "Verification":
        """Check the whole store. With a `head` from an earlier check, the log must still pass through it."""
        from hermes_es.history.verify import verify

        return verify(self._wiring.store.database, head, progress)

    @procedure
    def list(
        self, *, newest_first: bool = False, limit: int | None = None, **filters: Unpack[Filters]
    ) -> builtins.list[EventReport]:
        """Oldest first. The filters are job, run or session; type, actor; since, until; after, before; and at."""
        return builtins.list(self.each(newest_first=newest_first, limit=limit, **filters))

    def each(
        self,
        *,
        newest_first: bool = False,
        limit: int | None = None,
        last: int | None = None,
        **filters: Unpack[Filters],
    ) -> Iterator[EventReport]:
        """As `list`, or only its `last` few, in bounded memory. It blocks, on either kind of connection."""
        yield from self._reports(self._search(filters, last), newest_first, limit)

    def follow(self, *, last: int | None = None, **filters: Unpack[Filters]) -> Iterator[EventReport]:
        """As `each`, and then each new event as it is committed. It blocks, and never ends."""
        if any(filters.get(end) is not None for end in ("until", "before", "at")):
            raise Invalid("following the log has no end, so it takes no until, before or at")
        found = self._search(filters, last)
        yield from self._reports(found)
        while True:
            time.sleep(_FOLLOW_SECONDS)
            head = self._read(lambda db: db.position)
            found = found._replace(after=max(found.until, filters.get("after") or 0), until=head)
            yield from self._reports(found)

    def _search(self, filters: Filters, last: int | None) -> Search:
        found = self._read(lambda db: search.resolve(db, **filters))
        return found if last is None else search.last(self._wiring.store.read, found, last)

    def _reports(self, found: Search, newest_first: bool = False, limit: int | None = None) -> Iterator[EventReport]:
        read, limit = self._wiring.store.read, search.most(limit)
        size = min(limit or search.PAGE, search.PAGE)
        reports = partial(event_reports, jobs={})
        pages = search.pages(read, found, reports, log.WITH_TEXT, newest_first=newest_first, size=size)
        return islice(chain.from_iterable(pages), limit)

"""What has to work when a home's store cannot be opened in the usual way."""

from contextlib import closing

from hermes_es.api.wiring import Home, open_database
from hermes_es.domain.errors import StoreError
from hermes_es.history import verify
from hermes_es.history.verify import Verification
from hermes_es.settings import find_home, load_settings
from hermes_es.store.rebuild import Progress


def verify_home(given: Home = None, head: str | None = None, progress: Progress | None = None) -> Verification:
    """As `es.events.verify`, but it repairs nothing first, and a store that does not open is a finding."""
    home = find_home(given)
    try:
        database, _ = open_database(home, load_settings(home))
    except StoreError as error:
        return verify.unreadable(error)
    with closing(database):
        return verify.verify(database, head, progress)

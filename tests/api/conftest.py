import pytest

from tests.api.support import Api


@pytest.fixture
def api(db, smtp):
    """A full key, whose workspace has the template "parcel". Mail goes to `smtp`."""
    client = Api()
    client.add_template()
    return client

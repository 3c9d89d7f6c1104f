import pytest


@pytest.fixture
def postgres_url():
    pytest.skip("PostgreSQL is not supported yet")

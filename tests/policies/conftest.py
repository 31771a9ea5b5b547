import pytest


@pytest.fixture(autouse=True)
def always_age_briefly(request):
    request.getfixturevalue("brief_ageing")

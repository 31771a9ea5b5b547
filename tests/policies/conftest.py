import pytest

from tests.policies.ageing import brief_ageing  # noqa: F401


@pytest.fixture(autouse=True)
def always_age_briefly(request):
    request.getfixturevalue("brief_ageing")

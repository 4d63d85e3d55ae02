import pytest


@pytest.fixture(params=["numpy", "native"])
def backend(request):
    return request.param

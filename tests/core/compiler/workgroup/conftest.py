import pytest

from core.compiler.workgroup.support import Watched
from dualcast._backend.registry import registry


@pytest.fixture(autouse=True)
def _masked_backends_end_with_the_test():
    yield
    for name, backend in list(registry.backends.items()):
        if isinstance(backend, Watched):
            del registry.backends[name]

from core.compiler.workgroup.conftest import _masked_backends_end_with_the_test  # noqa: F401

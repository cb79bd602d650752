import os

import pytest
from hypothesis import HealthCheck, settings

import opgraph as og
from backends import backend, standin, vendor  # noqa: F401

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
    max_examples=int(os.environ.get("OPGRAPH_TEST_EXAMPLES", "400")),
)
settings.load_profile("seeded")

PRODUCT_ISAS = og.Context().device.backend.properties["isas"].split()
ISAS = [name for name in PRODUCT_ISAS if "_" not in name]  # the others add only narrow products


@pytest.fixture(params=ISAS)
def isa(request):
    return request.param


def pytest_report_header():
    return f"instruction sets: {' '.join(PRODUCT_ISAS)}"

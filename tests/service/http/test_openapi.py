import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import content_type_conformance, response_schema_conformance

from evenscore.service.deployment.deployment import Deployment
from evenscore.service.http.routes import Api
from evenscore.service.options import ServiceSettings
from support.igd import flagging_bundle


@pytest.fixture(scope="module")
def description():
    app = Api(Deployment(flagging_bundle(), ServiceSettings(max_rows=5)))
    return schemathesis.openapi.from_asgi("/docs.json", app)


@pytest.mark.parametrize("mode", list(schemathesis.GenerationMode))
@pytest.mark.parametrize("path", ["/v1/score", "/v1/explain", "/invocations", "/v2/models/{name}/infer"])
@settings(
    max_examples=15, derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
@given(data=st.data())
def test_generated_requests_get_no_server_error_and_answers_as_described(description, path, mode, data):
    case = data.draw(description[path]["POST"].as_strategy(mode))
    case.call_and_validate(checks=[not_a_server_error, content_type_conformance, response_schema_conformance])


def test_every_route_is_described(client):
    described = client.get("/docs.json").json()["paths"]
    assert set(described) == {route.path for route in client.app.routes} - {"/", "/models/{bundle}"}


def test_the_description_has_this_bundles_features(client, bundle):
    row = client.get("/docs.json").json()["components"]["schemas"]["Row"]
    assert tuple(row["required"]) == bundle.manifest.schema.names
    assert "engineering" in row["properties"]["occupation"]["description"]


def test_every_example_in_the_description_works(client):
    paths = client.get("/docs.json").json()["paths"]
    bodies = {path: item["post"]["requestBody"]["content"] for path, item in paths.items() if "post" in item}
    statuses = [
        client.post(path, json=body["application/json"]["example"]).status_code
        for path, body in bodies.items()
    ]
    assert statuses == [200] * 5

"""The hub's faults, played by a server on loopback."""

import http.server
import threading

import pytest
from huggingface_hub import constants, utils

from launch.tpu import checks
from wideattn import load_study
from wideattn.hf import hub
from wideattn.system.errors import UserError


@pytest.fixture
def hub_that_answers(monkeypatch):
    answer = {}

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            if answer["status"]:  # and otherwise it drops the connection
                self.send_response(answer["status"])
                self.send_header("X-Error-Code", answer["code"])
                self.end_headers()

        do_GET = do_HEAD

    def start(status, code=""):
        answer.update(status=status, code=code)
        address = f"http://127.0.0.1:{server.server_port}"
        template = address + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(utils._http.time, "sleep", lambda seconds: None)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield start
        server.shutdown()


@pytest.mark.parametrize(("status", "may_pass"), [(503, True), (None, True), (400, False)])
def test_a_fault_of_the_hub_is_not_called_bad_input(hub_that_answers, status, may_pass):
    hub_that_answers(status)
    with pytest.raises(UserError, match=r"Cannot get config\.json") as raised:
        hub.file_of("somebody/something", hub.CONFIG)
    assert raised.value.may_pass == may_pass


def test_a_gated_model_is_refused_before_a_slice_is_rented(hub_that_answers):
    queue = {"study": load_study("finetune")}
    hub_that_answers(401, "GatedRepo")
    with pytest.raises(UserError, match="gated or private"):
        checks.data_reaches_hosts(queue)

"""The page's first command for other hosts. test_page.py pastes those for the controller's own."""

import json
import shlex
import ssl
import urllib.request

from controller.web.stage import Fabric, shell_variables
from support.lan import inside, lan

from netsum_controller.server.access.tokens import Tokens
from netsum_controller.server.web.first_job import Entrance, steps


def test_a_controller_on_every_address_gives_commands_that_work_on_another_host(cli):
    with lan(2) as network:
        home, other = network.hosts
        with inside(home):
            fabric = Fabric(cli, "--listen", "0.0.0.0:0", "--advertise", home.ip, "--tls", "tls")
            token, _ = Tokens(cli.folder / "tls").create("viewer")
            trust = ssl.create_default_context(cafile=cli.folder / "tls/ca.pem")
            opener = urllib.request.build_opener(
                urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=trust)
            )
            opener.addheaders = [("Authorization", f"Bearer {token}")]
            with opener.open(f"{fabric.url}update") as reply:
                make_token, run = json.load(reply)["first_job"]
        assert run["command"].startswith(f"NETSUM_CONTROLLER={home.ip}:")
        assert "any host" in run["text"]
        with inside(other):
            script = f"{make_token['command']}\n{run['command']}\necho $NETSUM_TOKEN"
            job = cli.spawn(["sh", "-ec", script], **shell_variables(cli), NETSUM_TOKEN=token)
        assert job.stdout.read().endswith(f"were right\n{token}\n"), job.stderr.read()


def test_an_odd_address_is_one_word_to_a_shell():
    for address in ("[2001:db8::1]:7000", "a'b;$(c)`d`:7000"):
        (step,) = steps(Entrance(address), may_run=True)
        assert shlex.split(step.command)[:2] == [f"NETSUM_CONTROLLER={address}", "netsum"]
        assert step.command.startswith("NETSUM_CONTROLLER='")


def test_a_switch_with_cables_needs_one_of_its_hosts():
    (step,) = steps(Entrance("10.0.0.1:7000", cabled_hosts=["10.0.1.5"]), may_run=True)
    assert "cabled to the switch, such as 10.0.1.5" in step.text


def test_with_the_operators_own_certificate_it_names_no_file_that_is_missing(tmp_path):
    _, authority, run = steps(Entrance("localhost:7000", tls=tmp_path), may_run=True)
    assert "NETSUM_CA" in authority.text
    assert "ca.pem" not in run.command

"""Jobs with tokens that stop reaching the controller, and go on sending to the switch."""

from controller.core.rig import HOST
from support.live import Live
from support.waiting import until

from netsum_controller.server.access.tls import identity
from netsum_controller.server.access.tokens import Tokens
from netsum_protocol import wire
from netsum_protocol.channel import Credentials, connect, token_digest
from netsum_protocol.v1 import controller_pb2 as pb
from netsum_protocol.v1.controller_pb2_grpc import ControllerStub


def test_heartbeats_keep_a_jobs_leases_unless_its_token_is_unknown(tmp_path, monkeypatch):
    tls = tmp_path / "tls"
    identity(tls, ["localhost"])
    tokens, authority = Tokens(tls), (tls / "ca.pem").read_bytes()
    monkeypatch.setenv("NETSUM_CA", str(tls / "ca.pem"))
    monkeypatch.setenv("NETSUM_TOKEN", tokens.create()[0])
    with Live(tls=tls, lease_seconds=2) as live:
        ranks = []
        # The second job renews last, so by its end the other's lease would have run out too.
        for job in ("kept", "unknown"):
            token, _ = tokens.create("job", job)
            with connect(live.controller.address, Credentials(token, authority)) as channel:
                api, rank = ControllerStub(channel), live.rank(job, 0, 1)
                rank.membership = api.Join(rank.request)
                api.Renew(pb.RenewRequest(lease=rank.membership.lease))
            ranks.append(rank)
        (tls / "tokens" / f"{token_digest(token)}.json").unlink()

        def beat_until_one_ends():
            for rank in ranks:
                name = {"group": rank.membership.group, "epoch": rank.membership.epoch}
                packet = wire.Header(
                    kind=wire.Kind.HEARTBEAT, target=wire.TARGET_ALL, **name
                ).pack()
                rank.socket.sendto(packet, (HOST, rank.request.path.udp_port))
            return live.client.status().recent

        until(beat_until_one_ends)
        status = live.client.status()
        assert [(job.name, job.failure) for job in status.jobs] == [("kept", "")]
        assert [(job.name, job.failure) for job in status.recent] == [
            ("unknown", "rank 0: its lease ran out")
        ]

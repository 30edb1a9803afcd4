import random

from netsum_controller.server.web.colours import COLOURS, Colours
from netsum_protocol.v1 import controller_pb2 as pb


def test_jobs_keep_their_colours_and_running_ones_differ_while_there_are_enough():
    draw, colours, known = random.Random(1), Colours(), {}
    running, recent = [], []
    for now in range(300):
        if len(running) == COLOURS or (running and draw.random() < 0.4):
            recent = [*recent, running.pop(draw.randrange(len(running)))][-20:]
            recent[-1].ended = now
        else:
            running.append(pb.Job(name=f"job{draw.randrange(30)}", started=now))
        given = colours.of(pb.Status(jobs=running, recent=recent))
        if len(recent) < 20:  # A new controller then knows as much.
            assert Colours().of(pb.Status(jobs=running, recent=recent)) == given
        assert len(set(given[: len(running)])) == len(running)
        for job, colour in zip(running + recent, given, strict=True):
            assert known.setdefault(job.started, colour) == colour

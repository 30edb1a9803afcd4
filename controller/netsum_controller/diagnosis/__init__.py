"""Why a job is slow: one verdict for each, from the last half minute of reports and counters.

`evidence.py` keeps what ranks report, and `scene.py` is all that is known of a job. From a scene,
`ranks.py`, `slow_links.py`, `lossy_links.py`, `slots.py` and `switches.py` each find their causes,
and `judge.py` chooses among them. Only `reviews.py` and `fabric.py` change or read anything else.
"""

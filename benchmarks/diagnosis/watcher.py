"""The operator of a real case. Its argument is each job's weight, as JSON.

It sets those, and then prints the controller's status as JSON for each line of its input.
"""

import json
import sys
from dataclasses import asdict

import netsum

if __name__ == "__main__":
    with netsum.Client(timeout=60) as client:
        for job, weight in json.loads(sys.argv[1]).items():
            client.update_job(job, weight=weight)
        for _ in sys.stdin:
            print(json.dumps(asdict(client.status())), flush=True)

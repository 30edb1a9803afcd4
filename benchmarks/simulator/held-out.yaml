# Unlike the built-in testbed scenario: three jobs of unlike sizes that share hosts, smaller
# packets, a straggler, a late arrival, loss, and a baseline with reminders and a fixed window.
link: {rate: 400kbit, delay: 50ms, queue: 64kB, loss: 0.2%}
words: 64
memory: 4096

jobs: 3
hosts: 6
iterations: 2
spread: 100ms
jitter: 50ms
policies: [static, fair, untracked, none]
contenders:
  untracked: {policy: fcfs, parameters: {atp: true}, window: 1, reminder: 2}
kinds:
  wide:
    workers: 3
    layers:
      - {size: 20kB, forward: 100ms, backward: 200ms}
      - {size: 30kB, forward: 100ms, backward: 200ms, partitions: 2}
  straggling:
    workers: 2
    straggler: 400ms
    layers:
      - {size: 25kB, forward: 300ms, backward: 600ms}
  late:
    workers: 2
    arrival: 2s
    layers:
      - {size: 10kB, forward: 100ms, backward: 200ms}
      - {size: 10kB, forward: 100ms, backward: 200ms}
      - {size: 10kB, forward: 100ms, backward: 200ms}

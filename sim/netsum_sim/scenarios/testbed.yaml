# Small and slow enough to run for real: netsum testbed --scenario testbed
# A link holds 14 chunks in a round trip. The 16 slots fill one job's links, and half of them do not.
link: {rate: 1Mbit, delay: 70ms, queue: 256kB}
words: 360
memory: 23040

jobs: 2
workers: 3
iterations: 2
spread: 200ms
jitter: 20ms
policies: [static, preempt, none]
kinds:
  heavy:
    layers:
      - {size: 125kB, forward: 50ms, backward: 100ms}
      - {size: 125kB, forward: 50ms, backward: 100ms}
  light:
    layers:
      - {size: 50kB, forward: 500ms, backward: 1s}
      - {size: 50kB, forward: 500ms, backward: 1s}

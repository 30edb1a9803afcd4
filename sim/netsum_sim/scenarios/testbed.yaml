# Small and slow enough to run for real: netsum testbed --scenario testbed
link: {rate: 20Mbit, delay: 1ms, queue: 256kB}
words: 360
memory: 46080

jobs: 2
workers: 3
iterations: 3
spread: 100ms
jitter: 20ms
policies: [static, preempt, none]
kinds:
  heavy:
    layers:
      - {size: 500kB, forward: 30ms, backward: 60ms}
      - {size: 500kB, forward: 30ms, backward: 60ms}
  light:
    layers:
      - {size: 250kB, forward: 60ms, backward: 120ms}
      - {size: 250kB, forward: 60ms, backward: 120ms}

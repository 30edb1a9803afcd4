# Twelve hours of a held-out window of the scenario `philly`, with jobs of up to four hosts. Of its
# six windows, only this one then fits on a testbed together with DSA's dedicated reducers.
trace: {start: 2017-11-23, length: 12h, cluster: ee9e8c, compression: 2160, gpus: 2, largest: 8}

# Links, hosts and compute are ten times as slow as there, so that two cores keep up.
hosts: 80
link: {rate: 1.25Mbit, delay: 16ms, queue: 128kB}
lag: 16ms
memory: 16KiB
ring: 256
jitter: 100ms
tick: 500ms
known_path: false
policies: [dsa, netsum, unlimited]

# The built-in contender, with the window and reminder that were found best for `philly`.
contenders:
  dsa:
    policy: preempt
    parameters: {hashed: true, least_window: 0, idle: 0, tracker: false, contest: halving}
    servers: 1
    window: 4
    reminder: 4

kinds:
  resnet-18: {model: resnet-18, compute: 423ms, shrink: 800}
  resnet-50: {model: resnet-50, compute: 1462ms, shrink: 800}
  bert-base: {model: bert-base, compute: 4416ms, shrink: 800}

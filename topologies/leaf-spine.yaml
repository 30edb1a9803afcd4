# Two racks under two spines, as `leaf-spine:2x2x2` is, with switches that only forward on the way.
hosts: 4
switches: [l1, l2, s1, s2]
bridges: [b1, b2]
link:
  rate: 200mbit
links:
  # Two hosts share one port of their leaf.
  - between: [h1, b1]
  - between: [h2, b1]
  - between: [b1, l1]
  - between: [h3, l2]
  - between: [h4, l2]
  - between: [l1, s1]
  - between: [l1, s2]
  - between: [l2, s1]
  # One way to the second spine is longer.
  - between: [l2, b2]
  - between: [b2, s2]
    delay: 1ms

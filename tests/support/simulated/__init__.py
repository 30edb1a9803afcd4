"""The real engine, the compiled P4 and the controller's core, joined by links in simulated time.

The harness holds no protocol logic: it adds and strips Ethernet, IP and UDP, and moves the clock.
A seed fixes everything that happens.
"""

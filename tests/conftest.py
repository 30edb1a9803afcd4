import os

# Otherwise each of the many processes that import NumPy starts threads that spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

cpu:
  - test: test_all_reduce_on_a_side_stream
    status: unsupported
    reason: a CPU has no streams

all:
  - {test: rounding, status: known_failure, reason: rounds differently, ticket: T-1, expires: 2999-01-01}

"""Fuzzing that fails if too much is refused, since a refusal alone shows nothing."""

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import leastwise as lw


def fuzzed(least_accepted, examples, *strategies):
    """The test may be refused only before its `yield`, and must get past that in a share of the examples."""

    def decorate(steps):
        def test():
            accepted = []

            @settings(
                max_examples=examples,
                deadline=None,
                derandomize=True,
                database=None,
                suppress_health_check=list(HealthCheck),
            )
            @given(st.tuples(*strategies))
            def one(arguments):
                case = steps(*arguments)
                try:
                    next(case)
                except lw.LeastwiseError:
                    accepted.append(False)
                else:
                    accepted.append(True)
                    next(case, None)

            one()
            assert sum(accepted) >= least_accepted * len(accepted)

        return test

    return decorate

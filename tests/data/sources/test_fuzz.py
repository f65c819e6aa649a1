from collections import Counter

import pytest

from scripts.fuzz_readers import outcomes


@pytest.mark.parametrize("reader", ["npy", "ts"])
def test_generated_and_mutated_files_give_a_result_or_our_own_error(reader, tmp_path):
    tally = Counter(outcomes(reader, 1, range(1200), tmp_path))
    assert tally.keys() == {"read", "refused"}
    assert tally["read"] > 50

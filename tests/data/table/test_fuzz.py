from collections import Counter

from scripts.fuzz_readers import outcomes


def test_generated_and_mutated_tables_give_a_result_or_our_own_error(tmp_path):
    tally = Counter(outcomes("table", 1, range(400), tmp_path))
    assert tally.keys() == {"read", "refused"}
    assert tally["read"] > 15

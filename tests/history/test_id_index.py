from hypothesis import given
from hypothesis import strategies as st

from hnstream.history.id_index import IdIndex

# The alphabet has characters that JSON escapes, and those that delimit its arrays.
ids = st.integers(-3, 2**70) | st.text('7-,"\\]é\0', min_size=1, max_size=3)


@given(st.lists(st.lists(ids, max_size=40), max_size=8), st.lists(ids))
def test_index_matches_a_dict_keyed_by_the_id_as_a_string(batches, extra_queries):
    index, numbers = IdIndex(), {}
    for batch in batches:
        new_keys = list({str(key): key for key in batch if str(key) not in numbers}.values())
        numbers.update({str(key): number for number, key in enumerate(new_keys, len(numbers))})
        index.extend(new_keys)
        queries = [*batch, *numbers, *extra_queries]
        expected = [numbers.get(str(key), -1) for key in queries]
        assert index.find_numbers(queries).tolist() == expected


def test_every_key_can_be_replaced():
    index, numbers = IdIndex(), list(range(1_365))
    index.extend(numbers)
    digests = [b"digest %d" % number for number in numbers]
    for number, digest in enumerate(digests):
        index.replace_key(number, digest)
    assert set(index.find_numbers(numbers).tolist()) == {-1}
    assert index.find_numbers(digests).tolist() == numbers

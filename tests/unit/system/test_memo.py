from itertools import count

from hermes_units.system import memo


def test_an_answer_lasts_for_one_submission_or_until_a_preflight():
    ask = count().__next__
    with memo.remembering():
        assert [memo.recall(question, ask) for question in "aab"] == [0, 0, 1]
        memo.forget()
        assert memo.recall("a", ask) == 2
    assert [memo.recall("a", ask) for _ in range(2)] == [3, 4]

"""DTensors, on gloo. on_ranks.py has the cases."""

from pathlib import Path

from processes import torchrun


def test_two_and_three_ranks_give_the_result_of_one():
    printed = torchrun(3, Path(__file__).with_name("on_ranks.py"), timeout=600)
    assert [printed.count(f"passed on {ranks} ranks") for ranks in (2, 3)] == [2, 3]

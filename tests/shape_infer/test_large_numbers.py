import pytest

from shape_infer import FormatError, evaluate
from shape_infer.text import parse_size


@pytest.mark.parametrize("text", [f"N//{2**62}//{2**62}", f"max(M, N//{2**40}//{2**40})", f"N*{2**62}*2", f"{2**63}"])
def test_a_size_whose_normal_form_holds_a_number_past_64_bits_is_refused(text):
    with pytest.raises(FormatError, match="a smaller expression"):
        parse_size(text)


def test_one_whose_numbers_just_fit_is_read_back_from_its_text():
    size = parse_size(str(parse_size(f"N//{2**31}//{2**31}")))
    assert evaluate(size, {"N": 2**63 - 1}) == 1

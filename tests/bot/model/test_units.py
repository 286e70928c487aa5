import pytest

from bot.errors import InputError
from bot.model.units import parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("500ms", 0.5),
        ("90s", 90),
        ("5 mins", 300),
        ("1h30m", 5400),
        ("1.5 Hours", 5400),
        ("1 d 23 h", 169_200),
        ("2 weeks", 1_209_600),
        ("999999w" * 6, pytest.approx(6 * 999_999 * 604_800)),
    ],
)
def test_a_duration_as_people_type_it(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "10", "-5m", "1 2h", "3 months", "5mm", "1y", "1:30", "9" * 40 + "d"])
def test_anything_else_is_refused(text):
    with pytest.raises(InputError, match="is not a duration"):
        parse_duration(text)

import pytest

from django_idemmail.message.mentions import ERASED, Mentions
from tests.erase.support import ANN


@pytest.mark.parametrize(
    "pasted",
    [
        " Ann@Example.COM\n",
        "<ann@example.com>",
        "Lee, Ann <ann@example.com>;",
        '"ann@example.com" <ann@example.com>',
        "'ann@example.com',",
        "“ann@example.com”.",
        "mailto:ann@example.com?subject=Hi",
        "ann%40example.com",
        "[ann@example.com](mailto:ann@example.com)",
        "\u202aann@example.com\u200b\xa0",
        "ann\uff20example.com",
    ],
)
def test_an_address_as_people_paste_it(pasted):
    assert Mentions(pasted).address == ANN


@pytest.mark.parametrize(
    "pasted", ["", "ann", "@example.com", "'@example.com", "ann@", "a@x.org, b@x.org", "a" * 5000]
)
def test_anything_but_one_address_is_refused(pasted):
    with pytest.raises(ValueError, match="address"):
        Mentions(pasted)


@pytest.mark.parametrize(
    ("address", "before", "written", "after"),
    [
        (ANN, "Write to ", "ANN@example.com", "."),
        (ANN, "?u=", "ann%40example.com", "&x=1"),
        (ANN, "?next=%3Fu%3D", "ann%2540example.com", ""),
        (ANN, "<b>", "ann&#64;example.com", "</b>"),
        (ANN, '"Hi\\n', ANN, '"'),
        (ANN, "\\u003c", ANN, "\\u003e"),
        (ANN, "(550, b'", ANN, " unknown')"),
        (ANN, "请联系", ANN, "获取"),
        (ANN, "<", '"ann"@example.com', ">"),
        ("o'neil+x@example.com", "", "o&#x27;neil%2Bx@example.com", ""),
        ("ann@bücher.example", "", "ann@xn--bcher-kva.example", ""),
        ("ann@xn--bcher-kva.example", "", "ann@BÜCHER.example", ""),
        ("ann@bücher.example", '"', "ann@b\\u00fccher.example", '"'),
    ],
)
def test_every_spelling_goes(address, before, written, after):
    assert Mentions(address).without(before + written + after) == before + ERASED + after


@pytest.mark.parametrize(
    "other",
    [
        *(
            f"{start}ann@example.com"
            for start in ("jo", "mary.", "mary-", "m_", "x+", "x%2B", "d'")
        ),
        *(f"ann@example.com{end}" for end in (".au", "munity", "-mail.org")),
        "ann@exampleXcom",
    ],
)
def test_other_peoples_addresses_stay(other):
    assert Mentions(ANN).without([other, f"To {other}."]) == [other, f"To {other}."]

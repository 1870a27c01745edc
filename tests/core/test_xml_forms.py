import pytest
from hypothesis import given
from hypothesis import strategies as st

from hostbench.errors import Unreadable
from hostbench.tools import nvidia_smi, safe_xml, xml_forms
from support import smi

VALUES = st.lists(
    st.sampled_from(
        [*"ab 1\n\t>]'\"é\ue000\x01", "&amp;", "&#xe000;0", "<!--", "-->", "</", "<b/>"]
    ),
    max_size=3,
).map("".join)
ELEMENTS = st.recursive(
    VALUES,
    lambda inner: st.builds(
        "<{0}{1}>{2}</{0}>".format,
        st.sampled_from("ab"),
        st.sampled_from(["", ' id="1"', ' id=">"']),
        st.lists(inner, max_size=3).map("".join),
    ),
)


def outcome(read, text):
    try:
        return read(text)
    except Unreadable as error:
        return str(error)


@given(st.lists(ELEMENTS, max_size=3))
def test_a_filled_form_reads_as_the_document_does(elements):
    text = f"<root>{''.join(elements)}</root>"
    assert outcome(xml_forms.children, text) == outcome(safe_xml.children, text)


@pytest.mark.parametrize("value", ["a > b", " a ", "", "a\nb", "]]>", "<c>1</c>2"])
def test_a_value_is_kept_whole(value):
    text = f"<root><a><b>{value}</b></a><a>{value}</a></root>"
    assert outcome(xml_forms.children, text) == outcome(safe_xml.children, text)


def test_hosts_with_one_form_keep_their_own_values():
    reports = [smi.report({3: {"temperature/gpu_temp": f"{heat} C"}}) for heat in (41, 97)]
    xml_forms._form.cache_clear()
    assert [nvidia_smi.parse(each).gpus[3].temperature.core_c for each in reports] == [41, 97]
    assert xml_forms._form.cache_info().hits == 1

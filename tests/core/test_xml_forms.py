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


def test_jobs_that_come_and_go_make_no_new_form():
    job = "<processes><process_info><process_name>a</processes></process_name></process_info>"
    busy = (idle := smi.report()).replace("</gpu>", f"{job}</processes></gpu>", 3)
    xml_forms._form.cache_clear()
    assert nvidia_smi.parse(busy) == nvidia_smi.parse(idle)
    assert xml_forms._form.cache_info().hits == 1


def test_a_form_whose_paths_are_huge_is_not_kept():
    long = "t" * 2000
    text = f"<root><a><{long}>{''.join(f'<b{n}>1</b{n}>' for n in range(300))}</{long}></a></root>"
    assert xml_forms.children(text) == safe_xml.children(text)
    assert xml_forms._form(tuple(xml_forms._VALUE.split(text)[::2])) is None

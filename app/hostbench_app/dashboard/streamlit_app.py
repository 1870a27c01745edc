"""The script that Streamlit runs on each visit and each click."""

import streamlit as st

from hostbench.errors import HostbenchError
from hostbench_app.dashboard import rankings
from hostbench_fleet.home import find_home

st.set_page_config(page_title="hostbench", layout="wide")
try:
    rankings.page(find_home(None))
except HostbenchError as error:
    st.error("The data cannot be read just now.")
    st.text(str(error))

"""The Streamlit dashboard. It only reads."""

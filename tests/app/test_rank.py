import pytest

from support.records import P5, launches, store
from support.server import Server


@pytest.fixture
def tried(home):
    store(home, launches=launches(P5, ok=40, stockout=10) + launches("acme/[b]ig", ok=2))


def test_the_table_labels_all_that_is_not_measured(cli, tried):
    out = cli("rank", "--gpus", 64, "--assume-mtbf-gpu-hours", 20_000).out
    labels = ("989 datasheet", "Costed at 20,000", "EFA 3,200 Gb/s; network not measured")
    assert all(each in out for each in (*labels, "acme/[b]ig*", "#2: 28 more boots"))


def test_explain(cli, tried):
    assert "40/40 boots ok" in cli("rank", "--explain", P5).out
    assert "it has no price" in cli("rank", "--explain", "acme/[b]ig").out
    assert cli("rank", "--explain", P5, "--json").json["explanations"][0]["rank"] == 1
    assert cli("rank", "--explain", "aws/p5.48xl").is_refusal(2, f"Did you mean {P5}")
    assert cli("rank", "--group-by", "regoin").is_refusal(2, "Did you mean region")


@pytest.mark.slow
def test_the_server_takes_the_commands_options(cli, home, tried):
    asked = {"group_by": "region,market", "gpu_model": "H100", "checkpoint_minutes": 1}
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in asked.items())
    printed = cli("rank", "--json", *flags).json
    assert [row["recent_obtainability"]["value"] for row in printed["rows"]] == [0.8]
    with Server(home) as server:
        query = "&".join(f"{name}={value}" for name, value in asked.items())
        assert server.get(f"/v1/rankings?{query}").json == printed
        for bad in ("group_by=luck", "gpu_model=luck", "market=luck", "restart_minutes=nan"):
            assert server.get(f"/v1/rankings?{bad}").is_refusal(422)


def test_the_table_says_why_a_row_has_no_cost(cli, tried):
    out = cli("rank").out
    assert "#2: it has no price" in out and "#1: it" not in out and "--since all" not in out


def test_a_thin_row_points_to_the_history_that_the_window_left_out(cli, home):
    store(home, launches=launches(P5, 0, ok=40) + launches(P5, 100 * 24, ok=1))
    assert "--since all takes in older data" in cli("rank").out
    assert "--since all" not in cli("rank", "--since", "all").out

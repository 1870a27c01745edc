"""What only OCI does. The rest is in the contract's tests."""

import asyncio
import os
from dataclasses import replace
from pathlib import Path

import oci
import pytest

from hostbench.catalogue import instance_types
from hostbench.errors import BadInput
from hostbench.times import utc_now
from hostbench_providers.clouds import base
from hostbench_providers.clouds.oci.clients import endpoint
from hostbench_providers.clouds.pace import Pace
from support.clouds import oci_wire
from support.clouds.base import Refusal
from support.clouds.bench import Bench, serving
from support.clouds.oci import PASS_PHRASE
from support.clouds.oci_account import NEWEST_IMAGE, TENANCY

AD_1, AD_2, AD_3 = (f"Uocm:US-ASHBURN-AD-{number}" for number in (1, 2, 3))
REPORT = base.FaultReport("xid_79", "Off the bus.", utc_now())


@pytest.fixture
def fake(monkeypatch, tmp_path):
    with serving("oci", monkeypatch, tmp_path) as fake:
        yield fake


@pytest.fixture
def bench(fake):
    return Bench(fake)


@pytest.fixture
def config(fake):
    return Path(os.environ["OCI_CONFIG_FILE"])


def ended(bench):
    return bench.until(lambda: [each for each in bench.mine() if each.state != "starting"])[0]


def test_no_credentials(bench, config):
    config.unlink()
    with pytest.raises(BadInput, match="oci setup config"):
        bench.reconnect()


@pytest.mark.parametrize(
    ("old", "new", "said"),
    [
        ("user=", "#", "has no user"),
        ("oci.pem", "missing.pem", "No such file"),
        ("oci.pem", "oci-config", "not a private key"),
        ("pass_phrase=", "pass_phrase=not-", "passphrase is incorrect"),
        ("pass_phrase=", "pass_phrase=\n#", "requires a passphrase"),
        ("pass_phrase=", "", "not a valid OCI config"),
        ("fingerprint=ab", "fingerprint=zz", "fingerprint.*malformed"),
    ],
)
def test_a_bad_profile_is_named_and_not_quoted(bench, config, old, new, said):
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(BadInput, match=said) as raised:
        bench.reconnect()
    assert PASS_PHRASE not in str(raised.value) and raised.value.__cause__ is None


def test_a_config_from_windows_with_a_comment_and_logging(bench, config, capfd):
    text = config.read_text().replace("oci.pem", "oci.pem # TODO")
    config.write_text(f"{text}log_requests=true\n", "utf-8-sig", newline="\r\n")
    bench.reconnect(replace(bench.fake.settings, account=None))
    assert (bench.mine(), bench.account()) == ([], TENANCY)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("changes", "said"),
    [({"profile": "DEFAULTS"}, "no profile DEFAULTS"), ({"account": "gpus"}, "not the OCID")],
)
def test_bad_settings(bench, changes, said):
    with pytest.raises(BadInput, match=said):
        bench.reconnect(replace(bench.fake.settings, **changes))


def test_a_renewed_session_is_taken_up(bench, config):
    token = config.with_name("token")
    config.write_text(f"{config.read_text()}[session]\nsecurity_token_file={token}\n")
    token.write_text("first\n")
    bench.reconnect(replace(bench.fake.settings, profile="session"))
    for text in ("first", "second"):
        token.write_text(f"{text}\n")
        bench.mine()
        assert bench.fake.signed_by == f"ST${text}"
    token.unlink()
    with pytest.raises(base.NotAuthorised):
        bench.mine()


def test_an_instance_principal_is_used_only_when_asked_for(bench, config, monkeypatch):
    class Principal(oci.auth.signers.SecurityTokenSigner):
        tenancy_id = TENANCY

        def __init__(self):
            key = oci.signer.load_private_key_from_file(config.with_name("oci.pem"), PASS_PHRASE)
            super().__init__("principal", key)

    monkeypatch.setattr(oci.auth.signers, "InstancePrincipalsSecurityTokenSigner", Principal)
    config.unlink()
    with pytest.raises(BadInput, match="No OCI credentials"):
        bench.reconnect()
    monkeypatch.setenv("OCI_CLI_AUTH", "resource_principal")
    with pytest.raises(BadInput, match="resource_principal"):
        bench.reconnect()
    monkeypatch.setenv("OCI_CLI_AUTH", "instance_principal")
    bench.reconnect(replace(bench.fake.settings, account=None))
    assert (bench.account(), bench.preflight(bench.prepare(bench.fake.request()))[0].status) == (
        TENANCY,
        "pass",
    )
    assert bench.fake.signed_by == "ST$principal"


def test_an_endpoint_of_oracles_own_serves_only_the_core_api():
    url = "https://iaas.us-langley-1.oraclegovcloud.com"
    assert (endpoint(url, "work"), endpoint(url, "identity")) == (url, None)


def test_calls_that_the_sdk_would_retry_are_not(bench):
    bench.fake.trouble["images"] = ["broken"]
    with pytest.raises(base.NoAnswer):
        bench.prepare(bench.fake.request(image=None))
    assert bench.fake.calls.count("images") == 1


def test_every_shape_in_the_catalogue_launches_on_the_default_image(bench):
    names = [each.name for each in instance_types().values() if each.provider == "oci"]
    for number, name in enumerate(names):
        request = replace(bench.fake.request(f"{number:027x}", image=None), instance_type=name)
        prepared = bench.prepare(request)
        assert (prepared.image, prepared.user) == (NEWEST_IMAGE, "opc")
        bench.launch(prepared)
        bench.wait(1)
    assert [each.instance_type for each in bench.mine()] == names != []


def test_the_user_follows_the_image_unless_given(bench):
    assert bench.prepare(bench.fake.request()).user == "ubuntu"
    assert bench.prepare(bench.fake.request(user="admin")).user == "admin"


@pytest.mark.parametrize(
    ("account", "asked", "zone"),
    [
        ({}, {}, AD_1),
        ({"offering": [AD_3, AD_2]}, {}, AD_2),
        ({"granted": [AD_3]}, {}, AD_3),
        ({"granted": []}, {}, AD_1),
        ({"subnet_zone": AD_3}, {}, AD_3),
        ({}, {"reservation": "ocid1.capacityreservation.oc1.iad.dummy"}, AD_2),
        ({}, {"zone": "ad-3"}, AD_3),
        ({"offering": []}, {"zone": "US-ASHBURN-AD-2"}, AD_2),
    ],
)
def test_the_zone(bench, account, asked, zone):
    vars(bench.fake).update(account)
    assert bench.prepare(bench.fake.request(**asked)).zone == zone


def test_choosing_a_zone_needs_no_right_to_read_limits(bench):
    bench.fake.trouble["quota"] = ["not_found"]
    assert bench.prepare(bench.fake.request()).zone == AD_1


@pytest.mark.parametrize(
    ("account", "asked", "said"),
    [
        ({}, {"subnet": None}, "Set subnet"),
        ({}, {"image": "Oracle-Linux-9"}, "image .* is not an OCID"),
        ({}, {"security_groups": ("ssh",)}, "security group .* is not an OCID"),
        ({}, {"disk_gb": 49}, "from 50"),
        ({}, {"spot": True}, "no preemptible bare metal"),
        ({}, {"zone": "AD-4"}, f"It has {AD_1}"),
        ({}, {"image": None, "zone": AD_1, "instance_type": "BM.GPU.MI300X.8"}, "Set `image`"),
        ({"offering": []}, {}, "No availability domain"),
        ({"subnet_zone": AD_3}, {"zone": "AD-1"}, f"subnet is in {AD_3}"),
        ({"subnet_is_private": True}, {}, "private_address = true"),
    ],
)
def test_what_cannot_launch_is_refused_beforehand(bench, account, asked, said):
    vars(bench.fake).update(account)
    with pytest.raises(base.BadRequest, match=said):
        bench.prepare(replace(bench.fake.request(), **asked))


def test_preflight_reads_security_lists_and_misses_a_right(bench):
    fake, bench.fake.ssh_is_open = bench.fake, False
    fake.security_list_rules = [{"protocol": "6", "source": "198.51.100.0/24"}]
    fake.trouble["histories"] = ["not_found"]
    rights, quota, firewall = bench.preflight(bench.prepare(fake.request()))
    assert rights.status == "fail" and "list_console_histories" in rights.message
    assert "8 of 32 in use" in quota.message and "room for 3" in quota.message
    assert firewall.message.endswith("open to 198.51.100.0/24.")


def test_a_full_reservation_is_a_stock_out(bench):
    said = "There is no available capacity on the requested Reservation."
    bench.fake.trouble["launch"] = [Refusal("bad_request", said)]
    with pytest.raises(base.NoCapacity):
        bench.start(reservation=bench.fake.reservation)


def test_a_repeat_whose_token_is_rejected_finds_the_instance_and_its_end(bench):
    fake, prepared = bench.fake, bench.prepare(bench.fake.request())
    fake.fate, fake.trouble["launch"] = "capacity", ["lost"]
    with pytest.raises(base.NoAnswer):
        bench.launch(prepared)
    bench.wait(60)
    assert [bench.launch(prepared).id] == list(fake.machines)
    assert isinstance(ended(bench).refusal, base.NoCapacity)
    fake.unlisted_seconds = 1000
    with pytest.raises(base.NoAnswer, match="InvalidatedRetryToken"):
        bench.launch(prepared)


@pytest.mark.parametrize("delay", ["work_lag_seconds", "unlisted_seconds"])
def test_a_stock_out_that_is_told_late_or_never_listed(bench, delay):
    bench.fake.fate = "capacity"
    setattr(bench.fake, delay, 60)
    bench.start()
    instance = ended(bench)
    assert instance.state == "gone" and isinstance(instance.refusal, base.NoCapacity)
    assert bench.instances("home", "theirs") == []


def test_an_end_whose_reason_cannot_be_read_is_not_the_machines_fault(bench):
    bench.fake.fate, bench.fake.trouble["work"] = "capacity", ["not_found"] * 50
    bench.start()
    assert "get_work_request" in str(ended(bench).refusal)


@pytest.mark.parametrize("seconds", [0, 60])
def test_an_instance_that_someone_else_terminates(bench, seconds):
    handle = bench.start()
    bench.wait(seconds)
    bench.fake.delete(bench.fake.machines[handle.id])
    assert (ended(bench).ended_by, ended(bench).refusal) == ("request", None)


def test_our_own_deletion_is_no_preemption(bench):
    bench.terminate(bench.running(spot=True))
    assert ended(bench).ended_by == "request"


def test_not_found_is_not_believed_while_it_may_mean_forbidden(bench):
    fake, instance = bench.fake, bench.running()
    fake.trouble["terminate"] = ["not_found"] * 2
    with pytest.raises(base.NotAuthorised, match="terminate_instance"):
        bench.terminate(instance)
    for call in (bench.terminate, bench.describe):
        fake.trouble["get"], fake.trouble["list"] = ["not_found"], ["not_found"]
        with pytest.raises(base.NotAuthorised, match="list_instances"):
            call(instance)


def test_a_conflict_means_deleted_only_if_it_is_terminating(bench):
    instance, bench.fake.trouble["terminate"] = bench.running(), ["busy", None, "busy"]
    with pytest.raises(base.Throttled):
        bench.terminate(instance)
    assert bench.terminate(instance) and bench.terminate(instance)


def test_the_addresses_are_the_primary_vnics_and_wait_for_the_public_one(bench):
    fake = bench.fake
    fake.secondary_vnics, fake.public_ips_are_ready = 2, False
    fake.trouble["attachments"], fake.trouble["vnic"] = ["throttled"], ["broken"]
    bench.start()
    bench.wait(60)
    for _ in range(3):
        assert [(each.state, each.private_address) for each in bench.mine()] == [("running", None)]
    fake.public_ips_are_ready = True
    assert [(each.public_address, each.private_address) for each in bench.mine()] == [
        ("127.0.0.1", "127.0.0.1")
    ]
    fake.calls.clear()
    bench.mine()
    assert fake.calls == ["list"]


@pytest.mark.slow
def test_two_hundred_launches_keep_to_the_rates(bench):
    fake, cloud, prepared = bench.fake, bench.cloud, bench.prepare(bench.fake.request())
    fake.page_size, pace = 1000, Pace(cloud.traits.launches)

    async def launch(number):
        await pace.turn()
        await cloud.launch(replace(prepared, token=f"{number:027x}"))

    async def launch_all():
        await asyncio.gather(*map(launch, range(200)))

    bench.loop.run_until_complete(launch_all())
    fake.calls.clear()
    bench.until(lambda: all(each.public_address for each in bench.mine()))
    assert (fake.throttled, fake.calls.count("vnic")) == ([], 200)
    assert fake.calls.count("attachments") < 5


def test_a_fleet_is_found_by_a_defined_tag_with_few_rights(bench):
    fake = bench.fake
    due, calm = fake.add({}, maintenance=True), fake.add({})
    for each in (due, calm):
        fake.defined_tags[each.id] = {"Fleet": {"Pool": "gpu"}}
    fake.trouble["hosts"], fake.trouble["events"] = ["not_found"], ["not_found"]
    first, second = bench.survey("Fleet.Pool", "gpu")
    assert first.maintenance[0].not_before.year == 2027
    assert (second.maintenance, second.physical_host_id, second.topology) == (None, None, None)


def test_the_whole_console_is_read_once_it_is_ready_and_then_deleted(bench):
    fake, handle = bench.fake, bench.start()
    assert bench.console(handle) == ""
    bench.wait(60)
    fake.host_key, fake.capture_state = "x" * 50_000, "GETTING-HISTORY"
    assert [bench.console(handle) for _ in range(3)] == [""] * 3
    fake.capture_state = "FAILED"
    assert bench.console(handle) == ""
    fake.capture_state = "SUCCEEDED"
    assert [bench.console(handle) for _ in range(2)] == ["", fake.serial_log()]
    assert [each.kind for each in fake.attachments.values()] == ["disk"]


@pytest.mark.parametrize("controller_died", [False, True])
def test_an_unread_snapshot_goes_with_the_instance_or_is_a_remnant(bench, controller_died):
    instance = bench.running()
    bench.console(instance)
    assert bench.remnants("home", "mine") == []
    if controller_died:
        bench.reconnect()
    bench.terminate(instance)
    bench.wait(60)
    remnants = bench.remnants("home", "mine")
    assert [each.kind for each in remnants] == ["console_history"] * controller_died
    for each in remnants:
        bench.remove(each)
    assert bench.fake.left == []


def test_an_untagged_boot_volume_is_known_by_its_instance_or_its_token(bench):
    fake, bench.fake.strands_attachments = bench.fake, True
    bench.terminate(bench.running())
    bench.wait(60)
    (disk,) = bench.remnants("home", "mine")
    fake.machines.clear()
    assert bench.remnants("home", "mine") == []
    assert [each.id for each in bench.remnants("home", "mine", [disk.token])] == [disk.id]
    fake.trouble["remove"] = ["not_found"]
    with pytest.raises(base.NotAuthorised):
        bench.remove(disk)


def test_a_report_keeps_the_tags_that_others_set_meanwhile(bench):
    fake, instance = bench.fake, bench.running()

    def someone_else(operation):
        if operation == "report" and not fake.versions[instance.id]:
            fake.defined_tags[instance.id], fake.versions[instance.id] = {"Ops": {"Cost": "42"}}, 1

    fake.before = someone_else
    bench.report_fault(instance, REPORT)
    assert fake.defined_tags[instance.id].keys() == {"Ops", "ComputeInstanceHostActions"}
    bench.report_fault(instance, REPORT)
    assert fake.calls.count("report") == 2


def test_a_report_that_does_not_take_is_an_error(bench):
    fake, instance = bench.fake, bench.running()
    fake.trouble["report"] = [Refusal("RelatedResourceNotAuthorizedOrNotFound")]
    with pytest.raises(base.NotAuthorised, match="needs the defined tag"):
        bench.report_fault(instance, REPORT)
    fake.after = lambda _: fake.defined_tags.clear()
    with pytest.raises(base.NoAnswer, match="did not show"):
        bench.report_fault(instance, REPORT)


def test_the_fake_holds_requests_to_the_sdks_models():
    body = {"shape": 8, "display_name": "x", "availabilityConfig": {"recoveryAction": "NONE"}}
    assert sorted(oci_wire.faults(body, "LaunchInstanceDetails")) == [
        "LaunchInstanceDetails has no display_name",
        "body needs availabilityDomain",
        "body needs compartmentId",
        "body.availabilityConfig.recoveryAction cannot be NONE",
        "body.shape is no str",
    ]

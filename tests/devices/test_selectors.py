"""CEL selectors, on one slice."""

import pytest

from leafwise.records.devices.selectors import NotCounted, Selector
from leafwise.records.devices.slices import Slice
from tests.devices.builders import GPU, NIC, gpu, nic, resource_slice

OF_GPU, OF_NIC = f'device.attributes["{GPU}"]', f'device.attributes["{NIC}"]'
MEMORY = f'device.capacity["{GPU}"].memory'


def read(driver, devices, node="a1"):
    raw = resource_slice(node, driver, devices)
    return Slice.read(raw | {"metadata": raw["metadata"] | {"uid": node, "resourceVersion": "1"}})


GPUS = read(GPU, [gpu("a1", 0), gpu("a1", 1, "NVIDIA A100-SXM4-40GB", "40Gi")])
NICS = read(NIC, [nic(0), nic(4), nic(15, rdma=False)])


@pytest.mark.parametrize(
    ("devices", "expression", "matched", "failed"),
    [
        (GPUS, f'device.driver == "{GPU}"', 0b11, 0),
        (GPUS, f"{OF_GPU}.productName.lowerAscii().matches('^.*a100.*$')", 0b10, 0),
        (GPUS, f'{MEMORY}.compareTo(quantity("50G")) >= 0', 0b01, 0),
        (GPUS, f'{MEMORY} == quantity("40960Mi")', 0b10, 0),
        (GPUS, f'{MEMORY}.isLessThan(quantity("1e900000"))', 0b11, 0),
        (GPUS, f'{OF_GPU}.driverVersion.isGreaterThan(semver("580.99.0"))', 0b11, 0),
        (GPUS, f'{OF_GPU}.cudaComputeCapability.isGreaterThan(semver("9.0.0-rc.1"))', 0b11, 0),
        (GPUS, f"{OF_GPU}.cudaComputeCapability.major() == 8", 0, 0),
        (GPUS, 'device.attributes["resource.kubernetes.io"].pcieRoot == "pci0000:20"', 0b10, 0),
        (GPUS, f"has({OF_NIC}.rdma)", 0, 0),
        (GPUS, f'"{NIC}" in device.attributes && {OF_NIC}.rdma', 0, 0),
        (GPUS, f"{OF_NIC}.rdma", 0, 0b11),
        (GPUS, f'{OF_GPU}["product" + "Name"].contains("H100")', 0b01, 0),
        (GPUS, f'{OF_GPU}.exists(key, key.startsWith("uu"))', 0b11, 0),
        (GPUS, f'{OF_GPU}.productName.split(" ").exists(word, word == "H100")', 0b01, 0),
        (NICS, f'{OF_NIC}["rdmaDevice"] in ["mlx5_4", "mlx5_5"]', 0b010, 0b100),
        (NICS, f'{OF_NIC}.?rdmaDevice.orValue("") == ""', 0b100, 0),
        (NICS, f"cel.bind(net, {OF_NIC}, net.rdma && net.numaNode == 1)", 0b010, 0),
        (NICS, f"{OF_NIC}.numaNode == true", 0, 0),
    ],
)
def test_verdicts(devices, expression, matched, failed):
    assert Selector(expression).verdict(devices) == (matched, failed)


@pytest.mark.parametrize(
    ("expression", "why"),
    [
        ('isURL("x")', "uses CEL that Leafwise does not evaluate"),
        ("(" * 3000 + "true" + ")" * 3000, "uses CEL that Leafwise does not evaluate"),
        ("[1].all(a, [2].all(b, a < b))", "uses CEL that Leafwise does not evaluate"),
        (f"{OF_GPU}.productName > 3", "cannot be evaluated on device gpu-0"),
        (f"{OF_GPU}.productName", "cannot be evaluated on device gpu-0"),
    ],
    ids=lambda text: text[:20],
)
def test_what_cannot_be_evaluated_is_not_guessed(expression, why):
    with pytest.raises(NotCounted, match=why):
        Selector(expression).verdict(GPUS)


def test_nodes_that_differ_only_in_what_it_does_not_read_cost_nothing_more():
    slices = [read(GPU, [gpu(f"n{n}", index) for index in range(8)], f"n{n}") for n in range(60)]
    padding = " " * 9000
    by_type, by_serial = (Selector(f'{OF_GPU}.{name} != ""{padding}') for name in ("productName", "uuid"))
    assert {by_type.verdict(each) for each in slices} == {(0xFF, 0)}
    with pytest.raises(NotCounted, match="differs between too many devices"):
        for each in slices:
            by_serial.verdict(each)


DOUBLED = "".join(f"cel.bind(v{n + 1}, v{n} + v{n} + v{n} + v{n}, " for n in range(7))


@pytest.mark.parametrize(
    "expression",
    [
        f"[{'1,' * 3000}1].all(x, x > 0)",
        f"'{'a' * 3000}'.split('').all(x, x != 'b')",
        f"cel.bind(v0, [1], {DOUBLED}v7.size() > 0{')' * 8}",
        "'aaaaaaaa'" + ".replace('a', 'aaaaaaaa')" * 5 + " != ''",
    ],
    ids=["a long list", "a split string", "a list that grows", "a string that grows"],
)
def test_a_selector_that_does_far_more_than_its_length_is_not_run(expression):
    with pytest.raises(NotCounted, match="could take too long"):
        Selector(expression).verdict(GPUS)

from harness.config.declared import Declared
from harness.config.hardware_names import hardware_named

SPELLINGS = {
    "h100": ["H100", "H100 SXM", "H100-SXM5-80GB", "NVIDIA H100 80GB HBM3", "H100-80GB", "HGX H100", "h100sxm"],
    "h100_pcie": ["h100_pcie", "H100 PCIe 80 GB", "NVIDIA H100 (PCI-E)", "H100PCIe"],
    "h100_nvl": ["H100 NVL", "H100-NVL-94GB"],
    "h200": ["NVIDIA H200 Tensor Core GPU", "H200 SXM 141GB"],
    "a100": ["A100 80GB", "NVIDIA A100-SXM4-80GB", "a100-80g", "A100 SXM 80GB"],
    "a100_pcie": ["A100-PCIE-80GB"],
    "b200": ["B200 192GB", "NVIDIA® B200 SXM6"],
    "b300": ["NVIDIA B300 SXM6 AC", "B300 288GB"],
    "gb200": ["GB200 NVL72"],
    "l40s": ["L40S 48GB PCIe"],
    None: [
        *("GH200", "H200 NVL", "H200 PCIe", "A100 40GB", "A100-SXM4-40GB", "A100-PCIE-40GB", "H100 94GB", "H20"),
        *("L40", "L40S SXM", "H100 SXM PCIe", "H100 MIG 1g.10gb", "8x H100", "H100 / H200", "auto", "NVIDIA", ""),
    ],
}


def test_each_spelling_names_its_own_gpu_and_no_other():
    wanted = {text: name for name, texts in SPELLINGS.items() for text in texts}
    assert {text: hardware_named(text) for text in wanted} == wanted


def test_the_users_files_are_named_too(tmp_path):
    (tmp_path / "hardware").mkdir()
    (tmp_path / "hardware/a100_40gb.yaml").write_text("defaults: [a100, _self_]\nmemory_gb: 40\n")
    (tmp_path / "hardware/lab.yaml").write_text("device_names: [NVIDIA RTX 6000 Ada]\n")
    (tmp_path / "hardware/broken.yaml").write_text("[")
    texts = ("A100-SXM4-40GB", "A100 SXM", "rtx 6000 ada")
    assert [hardware_named(text, str(tmp_path)) for text in texts] == ["a100_40gb", "a100", "lab"]


def test_an_import_reads_the_name():
    assert Declared().over({"hardware": "H200 SXM"}, "a table").hardware.bf16_tflops == 989

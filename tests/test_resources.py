import os

import pytest

from vidmod.utils import resources

GB = 2**30


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Simulate a 64-core host, and return a function that writes its cgroup files."""
    monkeypatch.setattr(resources, "ROOT", tmp_path)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64)

    def write_files(membership, files):
        files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
        for name, text in (files | {"proc/self/cgroup": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    return write_files


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "200000 100000"}, 2),
        ("0::/", {"cpu.max": "50000 100000"}, 1),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/pod/app", {"pod/cpu.max": "300000 100000", "pod/app/cpu.max": "max 100000"}, 3),
        (
            "4:cpu,cpuacct:/docker/abc",  # a container's own cgroup is mounted at the root
            {"cpu,cpuacct/cpu.cfs_quota_us": 150000, "cpu,cpuacct/cpu.cfs_period_us": 100000},
            2,
        ),
        ("1:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 64),
    ],
)
def test_a_quota_limits_the_cores(write_cgroups, membership, files, expected):
    write_cgroups(membership, files)
    assert resources.get_core_count() == expected


@pytest.mark.parametrize(
    ("membership", "file"), [("0::/", "memory.max"), ("5:memory:/", "memory/memory.limit_in_bytes")]
)
def test_a_memory_limit_limits_the_workers(write_cgroups, membership, file):
    write_cgroups(membership, {file: 4 * GB})
    assert (resources.get_memory_bytes(), resources.get_max_workers()) == (4 * GB, 3)


@pytest.mark.parametrize(("value", "expected"), [("2,1", 2), (" 3 ", 3), ("", 64), ("auto", 64)])
def test_omp_num_threads_is_parsed_or_ignored(write_cgroups, monkeypatch, value, expected):
    monkeypatch.setenv("OMP_NUM_THREADS", value)
    assert resources.get_thread_count() == expected

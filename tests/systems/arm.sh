#!/usr/bin/env bash
# Debian's Python for 64-bit Arm, under QEMU. Needs Debian 12 and qemu-user-static.
source "$(dirname "$0")/common.sh"
needs apt-get qemu-aarch64-static

# A private state lets apt download for another architecture, without root.
mkdir -p apt/lists/partial apt/archives/partial
touch apt/status
apt=(apt-get -qq -o APT::Architecture=arm64 -o APT::Architectures::=arm64 -o "Dir::Cache=$PWD/apt"
  -o "Dir::State::Lists=$PWD/apt/lists" -o "Dir::State::Status=$PWD/apt/status"
  -o "Dir::Cache::Archives=$PWD/apt/archives" -o Debug::NoLocking=1 -o "APT::Sandbox::User=$(id -un)")
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends python3.11 libstdc++6
for package in apt/archives/*.deb; do dpkg -x "$package" root; done

installer 3.11 manylinux_2_28_aarch64 manylinux_2_27_aarch64 manylinux_2_17_aarch64 \
  manylinux2014_aarch64
./install -r "$SYSTEMS/requirements.txt" onnx onnxruntime
echo "$PWD/site" > "$(mkdir -p root/usr/lib/python3/dist-packages && echo "$_")/site.pth"

# ONNX Runtime crashes if the list of processors describes the host's.
mkdir -p root/proc
for core in $(seq 0 $(($(nproc --all) - 1))); do
  printf 'processor\t: %s\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\n' "$core"
  printf 'CPU architecture: 8\nCPU variant\t: 0x3\nCPU part\t: 0xd0c\nCPU revision\t: 1\n\n'
done > root/proc/cpuinfo

# -0 makes this script `sys.executable`, so that subprocesses are emulated too.
launcher <<END
QEMU_CPU=neoverse-n1 PYTHONHOME='$PWD/root/usr' \\
  exec qemu-aarch64-static -L '$PWD/root' -0 "\$0" '$PWD/root/usr/bin/python3.11' "\$@"
END

#!/usr/bin/env bash
# Makes FOLDER/python: Debian's Python for 64-bit Arm under qemu-user, with gradloom's needs and pytest.
# It needs apt's sources and pip, and changes nothing outside the folder.
set -euo pipefail
mkdir -p "$1"
folder=$(realpath "$1")
shift

unpack() {  # an architecture, then packages, which come with all that they depend on
    local state="$folder/apt-$1" architecture=$1
    shift
    mkdir -p "$state/lists/partial" "$state/archives/partial"
    touch "$state/status"
    local options=(-qq -o "APT::Architecture=$architecture" -o "APT::Architectures=$architecture" -o Debug::NoLocking=1
        -o "Dir::State=$state" -o "Dir::State::Lists=$state/lists" -o "Dir::State::status=$state/status"
        -o "Dir::Cache=$state" -o "Dir::Cache::Archives=$state/archives" -o "APT::Sandbox::User=$(id -un)")
    apt-get "${options[@]}" update
    apt-get "${options[@]}" install --download-only --no-install-recommends "$@"
    for package in "$state"/archives/*.deb; do dpkg -x "$package" "$folder/$architecture"; done
}

host=$(dpkg --print-architecture)
unpack "$host" qemu-user-static
unpack arm64 python3 libstdc++6

# With its own path as the program's name, the processes that it starts come through here too.
cat > "$folder/python" <<END
#!/bin/sh
export PYTHONHOME="$folder/arm64/usr" PYTHONPATH="$folder/site\${PYTHONPATH:+:\$PYTHONPATH}"
exec "$folder/$host/usr/bin/qemu-aarch64-static" -cpu neoverse-n1 -L "$folder/arm64" -0 "$folder/python" \\
    "$folder/arm64/usr/bin/python3" "\$@"
END
chmod +x "$folder/python"

version=$("$folder/python" -c 'import sysconfig; print(sysconfig.get_python_version())')
"${PIP:-pip}" install -q --upgrade --target "$folder/site" --python-version "$version" --only-binary=:all: \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 "$@"

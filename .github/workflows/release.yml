# A tag such as v0.2.0 makes a draft release with the Debian packages, the Windows program and
# the Python wheels.
name: release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  debian:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    # Built against Debian 12's C library, the package installs on that and anything newer.
    container: rust:1.95-bookworm
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: apt-get update && apt-get install --yes gettext-base
      - run: cargo test --workspace --locked
      - run: deploy/debian/build
      - name: The tag is the program's version
        run: test "$(target/release/waypost --version)" = "waypost ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: target/debian/*.deb

  windows:
    runs-on: windows-2025
    defaults:
      run:
        shell: bash
    env:
      # The program then needs no Visual C++ runtime on the machine.
      RUSTFLAGS: -C target-feature=+crt-static
    steps:
      - uses: actions/checkout@v4
      - run: rustup default 1.95.0
      - run: cargo build --release --locked --package waypost
      - run: target/release/waypost demo
      - name: The service takes a message, and has it after a restart
        run: |
          mkdir "$PROGRAMFILES/Waypost"
          cp target/release/waypost.exe "$PROGRAMFILES/Waypost"
          waypost() { "$PROGRAMFILES/Waypost/waypost.exe" "$@"; }
          waypost service install
          waypost queue create orders
          waypost send orders hello
          net stop Waypost
          net start Waypost
          test "$(waypost receive orders)" = hello
          waypost service uninstall
      - uses: actions/upload-artifact@v4
        with:
          name: windows
          path: target/release/waypost.exe

  # One wheel for each platform serves every Python from 3.11 on.
  wheels:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, windows-2025]
    runs-on: ${{ matrix.runner }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --manifest-path clients/python/Cargo.toml --out wheels
          manylinux: "2_28"
          rust-toolchain: 1.95.0
      - run: python -m pip install --no-index wheels/*.whl
      - name: The tag is the package's version
        run: python -c 'import sys, waypost; sys.exit(waypost.__version__ != sys.argv[1])' "${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.runner }}
          path: wheels/*.whl

  draft:
    needs: [debian, windows, wheels]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum waypost* > SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --generate-notes waypost* SHA256SUMS
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}

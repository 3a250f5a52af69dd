# A tag such as v0.1.0 makes a draft release with the Debian packages.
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

  draft:
    needs: [debian]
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

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  # The minimum that Cargo.toml states.
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          # cargo install --git cannot fetch from a shallow clone.
          fetch-depth: 0
          persist-credentials: false
      - name: Install Rust
        run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default --target aarch64-apple-darwin
      - name: Allow user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - name: Run every check, as root and as an ordinary user
        run: sudo --preserve-env=HOME,RUSTUP_TOOLCHAIN env "PATH=$PATH" scripts/test

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          command: check advisories
        env:
          RUSTUP_TOOLCHAIN: stable

  macos:
    # macOS 27, which macFUSE's FSKit backend needs.
    runs-on: xcode-27
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Install Rust, macFUSE and GNU coreutils
        run: |
          rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile default
          brew install --cask macfuse
          brew install coreutils
          echo "$(brew --prefix coreutils)/libexec/gnubin" >>"$GITHUB_PATH"
      - name: Enable macFUSE's file system extensions, with the script that fuser ships
        run: |
          manifest=$(cargo metadata --locked --format-version 1 |
            jq -r '.packages[] | select(.name == "fuser") | .manifest_path')
          "$(dirname "$manifest")/tests/macos_enable_fskit.sh"
      - run: cargo clippy --locked --all-targets -- -D warnings
      - run: cargo test --locked --lib
      - name: Prove containment in real sessions
        run: |
          cargo build --locked
          target/debug/writeward doctor
          WRITEWARD_TEST_DIR=$(mktemp -d "$HOME/writeward.XXXXXX") scripts/check-binary target/debug/writeward

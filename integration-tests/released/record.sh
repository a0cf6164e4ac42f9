#!/bin/sh
# Usage: record.sh > NAME.tar.gz
#
# Leaves one direct and one staged session with the writeward on PATH, and prints an archive of the
# home. HOME must be an empty /home/u. Each NAME.expected directory is made without writeward.
# shellcheck disable=SC2016 # The halves are scripts for other shells.
set -eu
[ "$HOME" = /home/u ] && [ -z "$(ls -A ~)" ]
cd
umask 022

first_half='echo changed >>text; chmod 755 mode; ln -sf mode link; rm "$(printf "raw\377")"
    mkdir -m 750 new; echo new >new/file; mkfifo new/fifo; mv dir moved; echo added >moved/added'
second_half='echo again >>text; git add text; rm moved/one; mv borrowed lent; rm -r old; mkdir old
    python3 -c "import ctypes; ctypes.CDLL(None).renameat2(-100, b\"left\", -100, b\"right\", 2)"
    rm twin'

mkdir -p start.expected/dir start.expected/old
(
    cd start.expected
    for name in text mode borrowed left right old/file dir/one dir/two "$(printf 'raw\377')"; do
        echo "$name" >"$name"
    done
    echo twin >twin
    ln twin twin-too
    ln -s text link
    git init -q --template= -b main
    git add text
)
for copy in direct staged middle.expected end.expected; do
    cp -a start.expected $copy
done
(cd middle.expected && sh -ec "$first_half")
(cd end.expected && sh -ec "$first_half; $second_half")

cd ~/direct
writeward run -- sh -ec "$first_half; writeward checkpoint middle; $second_half
    for n in \$(seq 130); do true >~/refused || true; done 2>&-" >&2
writeward allow --save ~/notes >&2
cd ~/staged
writeward run --stage -- sh -ec "$first_half; $second_half" >&2

tar -C ~ -cz --format=pax --numeric-owner .
